"""What people bring from other chats and shells, in the real app."""

import json
import re
import sys
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from atomic.testing import Reply
from atomic.ui.chat.composer import Composer
from atomic.ui.terminal.keys import KeyBindings
from atomic.ui.widgets.file_search import best_matches
from atomic.values.settings import agent_dir, read_config, write_config
from tests.support import is_running
from tests.ui.tmux import configure

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
LOG = "".join(f"line {number}\n" for number in range(40))


def add_second_model():
    models = read_config(agent_dir() / "models.json")
    listed = models["providers"]["scripted"]["models"]
    listed.append(listed[0] | {"id": "second"})
    write_config(agent_dir() / "models.json", models)


def test_files_are_searched_pastes_folded_images_attached_and_commands_run(terminal, model, project):
    server = model(lambda request: f"Answer {len(server.requests)}")
    for path in ("src/deep/payment_retry.py", "build/payment_retry.py"):
        (project / path).parent.mkdir(parents=True)
        (project / path).touch()
    (project / ".gitignore").write_text("build\n")
    (project / "my shot.png").write_bytes(PNG)
    (app := terminal(100, 50)).start(MY_API_KEY="dummy-0123456789abcdef")
    app.type("see @payret")
    app.sees("@src/deep/payment_retry.py", without=["build/"])
    app.press("Enter")
    app.paste(LOG)
    app.paste(str(project / "my\\ shot.png"))
    app.sees("❯ see @src/deep/payment_retry.py [Paste #1: 40 lines][Image #2: my shot.png]")
    app.press("Enter")
    app.sees("Answer 1")
    text, image = server.requests[0].messages[-1].content
    assert text.text.endswith(f"see @src/deep/payment_retry.py {LOG}{project}/my shot.png")
    assert image.mime_type == "image/png"

    app.enter("!echo told-$((1+1)) $MY_API_KEY; exit 3")
    app.sees("told-2", "status 3", without=["Running your command"])
    app.enter("!!echo $$ > pid; echo untold-$((1+1)); exec sleep 600")
    app.sees("untold-2", "Running your command")
    app.press("Escape")
    app.sees("It was stopped.", without=["Running your command"])
    assert not is_running(int((project / "pid").read_text()))
    app.enter("why?")
    app.sees("Answer 2")
    heard = "\n".join(message.text for message in server.requests[1].messages)
    assert "told-2" in heard
    assert "untold" not in heard
    assert "0123456789abcdef" not in heard


def test_history_the_model_and_an_interrupted_answer_last_between_starts(terminal, model):
    server = model([Reply("Half an answer", hang=True), "The rest."])
    add_second_model()
    (app := terminal()).start()
    app.enter("/model scripted/second")
    app.sees("The model is now scripted/second")
    app.enter("explain")
    app.sees("Half an answer")
    app.press("Escape")
    app.sees("Interrupted.", without=["to stop"])
    app.enter("/login dummy-key-by-mistake")
    app.sees("/login takes one of")
    app.enter("/clear")
    app.sees("scripted/second", without=["Half an answer"])
    app.enter("/exit")
    app.sees("exit 0, restored")

    app.start()
    app.sees("scripted/second")
    app.press("Up", "Up", "Up")
    app.sees("❯ explain")
    app.start("--continue")
    app.sees("● Half an answer", "Interrupted.")
    app.enter("go on")
    app.sees("The rest.")
    assert server.requests[1].messages[-2].text == "Half an answer\n\n[The user interrupted this answer.]"
    assert "defaultModel" not in read_config(agent_dir() / "settings.json")


def test_a_first_start_offers_an_installed_agent_for_the_chat_and_the_stages(terminal, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mine")
    (folder / "script.json").write_text(json.dumps({"turns": [[["say", "Hello from mine"]]] * 4}))
    program = Path(__file__).parent.parent / "agent/external/scripted_agent.py"
    agents = {"mine": {"command": [sys.executable, "-I", str(program), str(folder)]}}
    write_config(agent_dir() / "settings.json", {"agents": agents, "sandbox": False})
    configure(
        "workflows/greet.py",
        "from atomic import workflow\n@workflow\nasync def greet(ctx):\n    await ctx.task('a', 'Greet the stage.')\n",
    )
    (app := terminal()).start(PATH=folder)  # No agent of this machine can be found.
    app.sees("Use an agent that you have", "installed", "anthropic")
    app.enter("m")
    app.sees("now use mine")
    app.enter("hi")
    app.sees("● Hello from mine")
    app.enter("/workflow greet")
    app.sees("greet completed")
    assert "Greet the stage." in (folder / "heard.jsonl").read_text()
    assert read_config(agent_dir() / "settings.json")["defaultAgent"] == "mine"


def test_a_shell_shows_the_help_starts_a_project_and_completes_its_words(terminal, model, cli, project):
    model(["A plan."])
    (project / "ticket.md").write_text("Fix the ticket.")
    (shell := terminal(120, 120))("new-session", "-d", "-x", 120, "-y", 120, "bash", "--norc")
    shell.enter('eval "$(atomic completion bash)"; atomic --help; atomic init; atomic trust')
    shell.sees("Run workflows:", "For plans and their agents:", "Wrote .atomic/workflows/change.py", "Trusted")
    shell.type("atomic ru\tcha\t--pro\t")
    shell.sees("atomic run change --prompt")
    shell.press("C-u")
    shell.enter("atomic run change --from-file prompt=ticket.md")
    shell.sees("A plan.", "Carry out this plan?")
    shell.enter("n")
    run_id = re.search(r"completed .* run (\w{8})", shell.sees("Nothing was changed."))[1]
    shell.enter("cd /; atomic status --all; cd -")
    shell.sees("change  completed")
    shell.type("atomic transc\t\tp\t")
    shell.sees(f"atomic transcript {run_id} plan")
    shell.press("C-u")
    shell.enter("atomic -p '/workflow change prompt=again --dry-run'")
    shell.sees("Rehearsal of")


@given(st.lists(st.sampled_from(["left", "right", "up", "down", "backspace", "delete", "ctrl+w", "x", "paste"])))
def test_no_key_leaves_a_part_of_a_marker(keys):
    composer = Composer(KeyBindings(), Path.cwd)
    for key in keys:
        composer.paste(LOG) if key == "paste" else composer.key(key)
        composer.draw(12)
    assert set(composer.unfolded(composer.text).replace(LOG, "")) <= {"x"}


def test_a_file_whose_name_matches_comes_before_one_whose_path_does():
    paths = ["docs/main/index.md", "m/a/i/n.py", "src/domain.py", "src/Main.py", "other.py"]
    assert best_matches(paths, "main") == ["src/Main.py", "src/domain.py", "docs/main/index.md", "m/a/i/n.py"]
    assert best_matches(["a]^\\b", "ab"], "]^\\") == ["a]^\\b"]
