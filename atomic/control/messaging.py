"""Operations of Intercom."""

from atomic.control.base import Operations


class Messaging(Operations):
    pass
