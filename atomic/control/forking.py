"""Operations that make a new run from an old one."""

from atomic.control.base import Operations


class Forking(Operations):
    pass
