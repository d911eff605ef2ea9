from atomic.actors.requests import TaskView
from atomic.cli.replies import render

SERVER = TaskView(id="task-1", kind="command", text="npm\nstart", running=True, outcome="is running", output="")


def test_tasks_are_a_table():
    helper = SERVER | {"id": "3:a:1", "kind": "subagent", "text": "Find it."}
    assert render([SERVER, helper]).splitlines() == [
        "task-1  command   is running  npm start",
        "3:a:1   subagent  is running  Find it.",
    ]


def test_one_task_is_followed_by_its_output():
    assert render([SERVER | {"output": "a\n  b\n"}]).endswith("npm start\n\na\n  b")


def test_withdrawn_messages_are_shown_whole():
    long = "word " * 100 + "\n  indented"
    assert render([long, "Second."]) == f"{long}\n\nSecond."
