"""What our modules use of Slicer's Sample Data module."""

from types import SimpleNamespace

sources = {}
"""By name. The desktop shows each as a button, which passes it to its `customDownloader`."""


class SampleDataLogic:
    @staticmethod
    def registerCustomSampleDataSource(
        category, sampleName, uris, fileNames, customDownloader, thumbnailFileName
    ):
        assert len(uris) == len(fileNames)  # The desktop's needs both, even with no download.
        sources[sampleName] = SimpleNamespace(
            category=category, customDownloader=customDownloader, thumbnail=thumbnailFileName
        )
