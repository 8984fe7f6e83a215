"""The errors whose messages may be shown, logged or sent."""


class FinerError(Exception):
    """A failure that names its place, cause and remedy, and never holds note text.

    Any other exception may quote a note, so boundaries report only its class and where it was raised.
    """


class StorageError(FinerError):
    """The disk failed a read or a write. The same act may succeed once that is mended."""


class MemoryShortage(FinerError):
    """A model did not fit in memory. That may pass, and says nothing about the model or the device."""
