"""`slicer.i18n`, in English. It keeps what it was asked to translate."""

translated = set()


def tr(text):
    translated.add(text)
    return text
