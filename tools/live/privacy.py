"""Keeping the patient out of the server's log."""

from mocostream.gadgets.messages import Header

PERSONAL = ("subjectInformation", "studyInformation", "measurementInformation")


def without_identifiers(text: str, header: Header | None) -> str:
    """Give one line for the log, with nothing that the header says about the patient or the study."""
    sections = [section for name in PERSONAL for section in header.root.iter(name)] if header else []
    values = {value.strip() for section in sections for value in section.itertext()}
    for value in sorted((value for value in values if len(value) > 2), key=len, reverse=True):
        text = text.replace(value, "*")
    return text.encode("unicode_escape").decode()
