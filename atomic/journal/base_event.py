"""The base class of the journal's events."""

import msgspec


class BaseEvent(msgspec.Struct, tag_field="type", omit_defaults=True):
    """Something that happened in a run. Its row has its class's tag as `type`, and no field that has its default."""
