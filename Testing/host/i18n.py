"""`slicer.i18n`, in English. It keeps what it was asked to translate."""

translated = set()


def translate(context, text):
    translated.add(text)
    return text


def tr(text):
    return translate("", text)
