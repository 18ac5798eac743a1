"""The errors that qref raises on purpose."""


class QrefError(Exception):
    """Bad input. The message is one line that names the cause."""


class UnsupportedError(QrefError):
    """A valid request that this implementation or this machine cannot serve.

    A kernel under test raises it to get the verdict "unsupported" instead of "fail".
    """
