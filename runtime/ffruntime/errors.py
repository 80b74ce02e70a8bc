"""The errors that ffedge raises on purpose. Each message names the cause and the fix."""


class FFError(Exception):
    """Something that the user can put right. Commands print it without a traceback."""


class DataError(FFError, ValueError):
    """A file or array that cannot serve as data."""


class BundleError(FFError):
    """A bundle that is missing, damaged or of an unknown format."""


class OptionError(FFError, ValueError):
    """An option whose value is unknown, or does not suit this model."""
