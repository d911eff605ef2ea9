"""The app's way to its runtime, which is in this process or behind an endpoint."""

from atomic.control.runtime import Runtime


class RuntimeHandle:
    """Holds the runtime for the views, which exist before it opens so that the first frame need not wait for it."""

    runtime: Runtime
    """The runtime, once it is open. It may be a remote one, which has only the operations and subscriptions."""

    def __init__(self) -> None:
        self.chat_runtime: Runtime | None = None
        """The runtime of the main chat's session, while one is open."""

    @property
    def local(self) -> Runtime | None:
        """The runtime if it is open in this process, where it also has sessions, skills and authors' widgets."""
        runtime = getattr(self, "runtime", None)
        return runtime if isinstance(runtime, Runtime) else None

    @property
    def acting(self) -> Runtime:
        """The runtime on behalf of the main chat if there is one, which is then told of the runs that it resumes."""
        return self.chat_runtime or self.runtime
