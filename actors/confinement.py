"""What a run records of the sandbox, and how a step of its own runs a command there."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec

from atomic.actors.activity import Activity
from atomic.actors.command_log import command_log
from atomic.actors.journal_writer import in_thread
from atomic.actors.recorder import RunRecorder
from atomic.agent.services import Services
from atomic.journal.events import Triggered, Warned
from atomic.sandbox.allow_list import Network
from atomic.sandbox.confinement import Sandbox
from atomic.sandbox.policy import Refused
from atomic.sandbox.presets import PRESETS
from atomic.sandbox.setting import Mode, SandboxSetting
from atomic.system.processes import Command, Finished
from atomic.values.errors import Blocked
from atomic.values.settings import Settings

_MOST_REFUSALS = 20
"""How many a run's status lists. An agent can try any number of hosts."""
_REGISTRIES = ("python", "node", "rust", "go", "java")


def network_in_run(
    trigger: Triggered | None, settings: Settings, mode: Mode | None, asked: Network | None
) -> Network | None:
    """Return the network of a stage or a command, or `None` if it follows the settings.

    Unless its workflow says otherwise, a triggered run has those of the package registries that the settings allow.
    """
    if trigger is None or asked is not None or mode is False:
        return asked
    if trigger.network is not None:
        return trigger.network
    configured = SandboxSetting.of(settings).network
    if configured is True:
        return _REGISTRIES
    registries = {*_REGISTRIES, *(host for name in _REGISTRIES for host in PRESETS[name].hosts)}
    return tuple(entry for entry in configured or () if entry in registries) or False


class RunConfinement(msgspec.Struct, frozen=True):
    """This is the sandbox as the stages and steps of one run use it."""

    _recorder: RunRecorder
    _activity: Activity
    _services: Services

    async def require(
        self, cwd: Path, mode: Mode | None, network: Network | None, secrets: Sequence[str] = ()
    ) -> Sandbox:
        """Return a sandbox, and warn once of any promise that it cannot keep. Raises what `Sandbox.require` does."""
        services = self._services
        network = network_in_run(self._recorder.state.created.trigger, services.settings, mode, network)

        def make() -> tuple[Sandbox, str | None]:
            sandbox = Sandbox(
                services.settings, cwd, services.hidden, mode, network=network, on_refusal=self.report, secrets=secrets
            )
            sandbox.require()
            return sandbox, sandbox.shortfall if sandbox.mechanism else None

        sandbox, shortfall = await in_thread(make)
        if shortfall and ("sandbox", "") not in self._recorder.state.warnings:
            self._recorder.record(Warned(self._recorder.clock(), "sandbox", shortfall))
        return sandbox

    def report(self, refusal: Refused) -> None:
        """Show a refusal in the run's status, in place of an earlier one with the same subject."""
        shown = {subject: text for (kind, subject), text in self._recorder.state.warnings.items() if kind == "refused"}
        has_room = refusal.subject in shown or len(shown) < _MOST_REFUSALS
        if has_room and shown.get(refusal.subject) != str(refusal):
            self._recorder.record(Warned(self._recorder.clock(), "refused", str(refusal), refusal.subject))

    async def run(
        self,
        step: int,
        command: Command,
        cwd: Path,
        *,
        mode: Mode | None = None,
        network: Network | None = None,
        secrets: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        input: str | None = None,
    ) -> Finished:
        """Run a command with an agent's rights, as part of the live step with this index. It records no result.

        A `mode` or `network` of None follows the settings. On a machine with no sandbox, the step blocks its run.
        """
        while True:
            try:
                sandbox = await self.require(cwd, mode, network, secrets)
            except Blocked as reason:
                await self._activity.block(reason, step)
            else:
                break
        async with command_log(self._recorder.state, step, sandbox.secret_values()) as log:
            return await sandbox.run(self._services.processes, command, env=env or {}, input=input, listener=log)
