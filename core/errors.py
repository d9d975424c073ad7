"""The one exception that is meant for users."""


class Refusal(Exception):
    """This is input, settings or data that cannot give a right image. The text names the cause."""
