"""What a history lacks, in words and as JSON."""

from datetime import datetime

from monitor import wording
from monitor.config.values import EPOCH, MINUTE
from monitor.present.document import JsonObject, iso
from monitor.store.history import Omission, OmissionCause

CAUSES: dict[OmissionCause, str] = {
    "before_first_read": "The stream had dropped its earlier records when the agent first read it.",
    "records_lost": "Records were deleted before the agent read them, or could not be read.",
    "too_old": "They were too old when they arrived. Add a longer window, and import them.",
    "not_imported": "An imported file had them, but they were older than the ledger keeps.",
    "not_read": "The agent had not read its streams to their end.",
    "state_lost": "A file of the agent's state was missing.",
    "damaged": "The stored sums are damaged. Restore the state from a snapshot.",
}


def omission_sentence(omission: Omission) -> str:
    start, end = _times(omission)
    when = f"from {wording.moment(start)} to" if start else "before"
    what = f"up to {omission.predictions:,}" if omission.predictions else "an unknown number of"
    return (
        f"Incomplete {when} {wording.moment(end)}: {what} predictions are missing. "
        + CAUSES[omission.cause]
    )


def omission_row(omission: Omission) -> JsonObject:
    start, end = _times(omission)
    return {
        "cause": omission.cause,
        "from": start and iso(start),
        "to": iso(end),
        "predictions": omission.predictions,
        "summary": omission_sentence(omission),
    }


def _times(omission: Omission) -> tuple[datetime | None, datetime]:
    """Return an omission's start and end. One that reaches back without limit has no start."""
    start = EPOCH + omission.start * MINUTE if omission.start > 0 else None
    return start, EPOCH + max(omission.end, 0) * MINUTE
