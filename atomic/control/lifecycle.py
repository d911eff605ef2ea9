"""What happens to runs."""

from atomic.control.base import Operations


class Lifecycles(Operations):
    pass
