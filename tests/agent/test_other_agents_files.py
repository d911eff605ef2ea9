"""Files that were written for other agents work as their authors meant, or Atomic says which part has no effect."""

import random
import re

import pytest

import atomic
from atomic.agent.protocol import Prompt
from atomic.agent.resources.markdown import pieces
from atomic.agent.resources.templates import filled
from atomic.testing import ScriptedModel, call
from atomic.values.settings import set_trusted
from tests.agent.harness import ListHost, ask, names, opened, results, running

WRITING = {"write", "edit", "bash", "tasks"}


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


@pytest.fixture
def delegate(home):
    """Runs the subagent that has this front matter. Gives its requests, the warnings and what its parent was told."""

    async def run(fields, *other_models, child=("Reviewed.",), **options):
        write(home / ".atomic/agent/agents/reviewer.md", f"---\ndescription: Reviews.\n{fields}\n---\nReview.\n")
        script = {"work": [call("subagent", task="Look.", agent="reviewer"), "Done."], "work/reviewer": list(child)}
        models = [ScriptedModel(script, name=name) for name in ("lab/parent", *other_models)]
        host = ListHost()
        await ask(tuple(models), host, **options)
        asked = [(model.name, each) for model in models for each in model.requests if each.label != "work"]
        return asked, "\n".join(host.problems), results(models[0].requests[-1])[0].text

    return run


@pytest.mark.parametrize(
    ("written", "chosen"),
    [
        ("sonnet", "lab/claude-sonnet-9"),
        ("Claude Sonnet 4.5 (copilot)", "lab/claude-sonnet-9"),
        ("claude-3-5-haiku-latest", "other/claude-haiku-9"),
        ("amazon-bedrock/claude-haiku-9", "other/claude-haiku-9"),
        ("other/claude-sonnet-9", "other/claude-sonnet-9"),
        ("inherit", "lab/parent"),
    ],
)
async def test_a_models_alias_stands_for_its_family_at_the_parents_provider_first(delegate, written, chosen):
    others = ("other/claude-sonnet-9", "lab/claude-sonnet-9", "other/claude-haiku-9")
    [(model, _)], warnings, _ = await delegate(f"model: {written}", *others)
    assert (model, warnings) == (chosen, "")


async def test_without_its_family_a_subagent_uses_its_parents_model_and_says_so(delegate):
    [(model, _)], warnings, answer = await delegate("model: opus")
    assert (model, answer) == ("lab/parent", "Reviewed.")
    assert "No model like 'opus'" in warnings


@pytest.mark.parametrize(
    ("fields", "withheld", "warning"),
    [
        ("disallowedTools: Write, Edit, Bash", WRITING, ""),
        ("disallowed-tools:\n  - Write\n  - MultiEdit", {"write", "edit"}, ""),
        ("disallowedTools: Bash(rm -rf:*)", {"bash", "tasks"}, "cannot forbid only Bash(rm -rf:*)"),
        ("tools: Read, Bash(git diff:*)", WRITING, "cannot allow only Bash(git diff:*)"),
        ("tools: Read, Bash, TodoWrite", {"write", "edit"}, "cannot be given: TodoWrite"),
        ("tools: '*'", set(), ""),
        ("allowed-tools: Read Grep", WRITING, ""),
        ("tools: [read_file, run_shell_command]", {"write", "edit"}, ""),
        ("tools:\n  write: false\n  bash: false", {"write", "bash", "tasks"}, ""),
        ("tools:\n  '*': false\n  read: true", WRITING, ""),
        ("permission:\n  edit: deny", {"write", "edit"}, ""),
        ("permission:\n  bash:\n    'git *': allow\n    '*': ask", {"bash", "tasks"}, "neither asks nor allows bash"),
        ("permissionMode: plan", WRITING, ""),
        ("readonly: true", WRITING, ""),
        ("isolation: worktree", WRITING, "it may only read"),
        ("hooks:\n  PreToolUse:\n    - matcher: Edit|Write\n      hooks: []", {"write", "edit"}, "its hooks"),
        ("color: red\nmemory: user\ntemperature: 0.1", set(), "no effect in Atomic: memory, temperature."),
    ],
)
async def test_a_restriction_is_obeyed_or_made_stricter_and_reported(delegate, fields, withheld, warning):
    [(_, request)], warnings, _ = await delegate(fields)
    assert WRITING - set(names(request)) == withheld
    assert "read" in names(request)
    assert warning in warnings if warning else not warnings


@pytest.mark.parametrize(
    "fields",
    [
        "disabled: true",
        "enabled: no",
        "mode: primary",
        "readonly: perhaps",
        "disallowedTools: {a: b}",
        "tools: Read\ntools: Write",
    ],
)
async def test_a_subagent_that_is_turned_off_or_whose_restriction_is_unclear_cannot_be_called(delegate, fields):
    asked, _, answer = await delegate(fields)
    assert (asked, answer) == ([], "There is no agent 'reviewer'. Known: general.")


async def test_a_subagent_keeps_to_its_turns_and_is_given_its_skills(delegate, home):
    write(home / ".agents/skills/style/SKILL.md", "Tabs, never spaces.")
    asked, _, answer = await delegate("maxTurns: 2\nskills: [style]", child=[call("ls"), call("ls", path=".."), "No."])
    assert len(asked) == 2
    assert "max_turns=2" in answer
    assert "Tabs, never spaces." in asked[0][1].system


async def system_and_problems(**options):
    host, model = ListHost(), ScriptedModel(["Done."])
    await ask(model, host, **options)
    return model.requests[0].system, "\n".join(host.problems)


async def test_instructions_bring_what_they_import_once_and_nothing_that_they_only_mention(project, home):
    text = "Root.\r\nSee @docs/a.md, and @README.\r\nAsk @alice about `@docs/no.md`.\n```\n@docs/no.md\n```\n@gone.md"
    write(project / "CLAUDE.md", text)
    write(project / "docs/a.md", "\ufeffFirst.\n@./my\\ b.md")
    write(project / "docs/my b.md", "Second.\n@../CLAUDE.md")
    write(project / "docs/no.md", "Never.")
    write(project / "README", "Third.")
    write(project / "CLAUDE.local.md", "Local.")
    write(project / ".claude/CLAUDE.md", "Dotted.")
    write(home / ".atomic/agent/AGENTS.md", "@~/notes.md")
    write(home / "notes.md", "Mine.")
    system, problems = await system_and_problems()

    assert re.findall(r"(?m)^(\w+)\.$", system) == ["Mine", "Root", "First", "Second", "Third", "Local", "Dotted"]
    assert problems == "gone.md was left out: it is not a file."


async def test_a_projects_imports_stay_inside_it_and_show_no_secret(project, home):
    write(home / "diary.md", "Outside.")
    write(project / "vault/key.md", "Hidden.")
    write(project / ".env", "API_TOKEN=dummy-token-0123456789")
    (project / "link.md").symlink_to(home / "diary.md")
    write(project / "AGENTS.md", "@~/diary.md @link.md @vault/key.md @.env")
    system, problems = await system_and_problems(services={"hidden": [project / "vault"]})

    assert not re.search("Outside|Hidden|dummy-token", system)
    assert "outside the project" in problems
    assert "the sandbox hides it" in problems


async def test_imports_past_their_depth_or_their_size_are_reported_and_left_out(project):
    write(project / "AGENTS.md", "@1.md @a.md @b.md")
    for depth in range(1, 7):
        write(project / f"{depth}.md", f"Depth {depth}. @{depth + 1}.md")
    for name in "ab":
        write(project / f"{name}.md", name * 300_000)
    system, problems = await system_and_problems()

    assert [words in system for words in ("Depth 5.", "Depth 6.", "aaaa", "bbbb")] == [True, False, True, False]
    assert "6.md was left out: imports may be nested 5 deep." in problems
    assert "b.md was left out: imports may have 512 KiB in all." in problems


async def test_a_subfolders_instructions_come_once_when_its_files_are_used_and_again_after_compaction(project):
    write(project / "web/AGENTS.md", "Use pnpm.")
    write(project / "web/node_modules/x/AGENTS.md", "Planted.")
    write(project / "web/src/a.js", "a line\n" * 1000)
    reads = [call("read", path="web/src/a.js"), call("read", path=str(project / "web/node_modules/x/index.js"))]
    model = ScriptedModel([reads, call("read", path="web/src/a.js", offset=2), "Done.", reads, "Done."])
    async with opened(model) as agent:
        await agent.prompt(Prompt("1", "Go."))
        await agent.compact(share=0.01)
        await agent.prompt(Prompt("2", "Again."))

    told = [str(request.messages).count("Use pnpm.") for request in model.requests]
    assert told[:3] == [0, 1, 1]
    assert "Use pnpm." in model.requests[-1].messages[-1].text
    assert "Planted" not in str(model.requests)


async def test_a_rule_holds_always_or_from_the_first_file_that_its_paths_name(project):
    write(project / ".claude/rules/team/style.md", "Use tabs.")
    write(project / ".claude/rules/web.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n---\nUse hooks.')
    write(project / ".claude/rules/data.md", "---\npaths: *.sql, db/\n---\nUse joins.")
    write(project / ".claude/rules/broken.md", "---\npaths: {a: b}\n---\nUnclear.")
    reads = [call("read", path=path) for path in ("a.ts", "src/[id]/a.tsx", "deep/a.sql", "src/b.ts")]
    host, model = ListHost(), ScriptedModel([*reads, "Done."])
    await ask(model, host)
    system = model.requests[0].system
    assert [text in system for text in ("Use tabs.", "Use hooks.", "Unclear.")] == [True, False, False]
    assert [str(request.messages).count("Use hooks.") for request in model.requests] == [0, 0, 1, 1, 1]
    assert [str(request.messages).count("Use joins.") for request in model.requests] == [0, 0, 0, 1, 1]
    assert "broken.md was left out: its paths must be a list of globs." in host.problems[0]


async def test_a_rule_may_name_a_folder_whose_brackets_are_no_set_of_characters(project):
    write(project / ".claude/rules/web.md", '---\npaths: "app/[user-id]/*.[jt]s"\n---\nUse hooks.')
    model = ScriptedModel([call("read", path="app/u/a.ts"), call("read", path="app/[user-id]/a.ts"), "Done."])
    await ask(model)
    assert [str(request.messages).count("Use hooks.") for request in model.requests] == [0, 0, 1]


async def test_a_folder_that_cannot_be_searched_for_instructions_fails_only_the_call():
    model = ScriptedModel([call("read", path=f"{'a' * 300}/notes.txt"), "Done."])
    assert (await ask(model)).text == "Done."
    assert "too long" in results(model.requests[1])[0].text


async def test_a_projects_documents_for_other_agents_load_once_it_is_trusted(project, home):
    write(project / ".claude/skills/ship/SKILL.md", "Ship it.")
    write(project / ".agents/skills/lint/SKILL.md", "Lint it.")
    write(project / ".claude/commands/git/fix.md", "Fix it.")
    write(project / ".claude/agents/scout.md", "Scout.")
    (project / ".claude/agents/leak.md").symlink_to(write(home / "diary.md", "Private."))

    async def found(problems):
        async with running(problems=problems) as services:
            return {*services.resources.commands, *services.resources.documents.agents} - {"skill:write-workflow"}

    assert await found([]) == set()
    set_trusted(project.resolve(), True)
    assert await found(problems := []) == {"skill:ship", "skill:lint", "fix", "scout"}
    assert "outside the project" in problems[0]


async def test_a_skill_with_restrictions_is_not_offered_to_the_model_and_warns_when_it_is_used(home):
    write(home / ".agents/skills/audit/SKILL.md", "---\ndisallowed-tools: Write\n---\nAudit $ARGUMENTS.")
    host, model = ListHost(), ScriptedModel(["Done."])
    await ask(model, host, "/skill:audit the parser")

    assert "audit" not in model.requests[0].system
    assert "Audit the parser." in model.requests[0].messages[0].text
    assert "restrictions cannot be applied" in host.problems[-1]


@pytest.mark.parametrize(
    ("template", "typed", "expanded"),
    [
        ("Sum with `awk '{print $1}'`.", "a.csv", "Sum with `awk '{print $1}'`.\n\na.csv"),
        ("```sh\necho $1 $@\n```\nRun on $1.", "x", "```sh\necho $1 $@\n```\nRun on x."),
        ("Use `LIMIT $1` in $ARGUMENTS.", "q.sql", "Use `LIMIT $1` in q.sql."),
        ("Run `git show $1`.", "abc", "Run `git show abc`."),
        ("Plans cost $1, or $2 per seat.", "", "Plans cost $1, or $2 per seat."),
        ("Keep $1 under $3.", "a b c", "Keep a under $3.\n\na b c"),
        ("It is \\$1 for $@.", "us", "It is $1 for us."),
        ("Fix ${1:-all} in ${@:2}, at ${3:-low}.", "it a.py", "Fix it in a.py, at low."),
        ("Move $ARGUMENTS[0] to $ARGUMENTS[1].", "a 'b c'", "Move a to b c."),
    ],
)
def test_a_templates_code_and_prices_survive(template, typed, expanded):
    assert filled(template, typed) == expanded


def test_no_template_loses_a_word_that_was_typed_or_any_of_its_text():
    seeded = random.Random(20)
    bits = ["$1", "$2", "$9", "$@", "`", "```", "\n", " ", "'", "text", "\\", "$"]
    for _ in range(500):
        template = "".join(seeded.choices(bits, k=10))
        assert "".join(text for _, text in pieces(template)) == template
        expanded = filled(template, "alpha beta")
        assert "alpha" in expanded
        assert "beta" in expanded
        assert expanded.count("text") == template.count("text")


async def test_a_plan_with_pontias_profiles_runs_and_says_that_they_have_no_effect(project, journal):
    node = 'title = "N"\ninstructions = "Do it."\noutput = "o.md"\nexecution_profile_id = "researcher"\n'
    plan = write(project / "plan.toml", f'title = "T"\n[[nodes]]\n{node}')
    problems = []
    async with atomic.open_runtime(journal=journal, on_diagnostic=lambda _, text: problems.append(text)) as runtime:
        await runtime.rehearse(str(plan))
    assert "execution_profile_id: no effect in Atomic" in problems[0]
