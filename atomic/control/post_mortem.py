"""Chat with a finished stage."""

from atomic.control.base import Operations


class PostMortem(Operations):
    pass
