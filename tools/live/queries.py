"""What a server says about itself when a client asks."""

from importlib.metadata import version

from mocostream.gadgets.io.wire import Id, Text

GADGETRON_VERSION = "4.7.2"
"""The protocol of this release is spoken."""


def answer(query: Text) -> Text:
    answers = {
        "gadgetron::version": GADGETRON_VERSION,
        "gadgetron::info": f"mocostream {version('mocostream')}, standing in for Gadgetron",
        "mocostream::version": version("mocostream"),
    }
    return Text(Id.RESPONSE, answers.get(str(query), "Unknown query").encode(), query.tag)
