"""The limits that `docs/limits.md` states. Each is the most that is allowed, in the unit that its name ends with."""


# Workflows.

VALUE_BYTES = 256 * 2**20
"""A result, an argument or an input, as JSON."""
VALUE_DEPTH = 200
"""It is well inside Python's recursion limit, so that what one caller could store, any other can read."""
STEP_NAME_CHARACTERS = 4096
MAP_ITEMS = 1_000_000
SHELL_OUTPUT_BYTES = 64 * 2**20
"""Each of a shell step's two streams."""
ERROR_TEXT_CHARACTERS = 16 * 1024
LOG_LINES_SHOWN = 50
RETRY_WAIT_SECONDS = 300
WORKTREE_DIFF_BYTES = 256 * 1024
STORED_FILE_BYTES = 32 * 2**20
"""A larger file is recorded by its hash alone."""
UNTRACKED_FILES = 100_000
"""The files of one repository that git neither tracks nor ignores, for a checkpoint."""
CHECKPOINT_BYTES = 2**30
"""What one checkpoint copies of a repository's files."""
LISTED_FILES = 5000
"""The entries that a checkpoint lists outside git."""
CHECK_SECONDS = 3600.0
"""One run of a `check`, unless its stage has a timeout."""
COMMIT_FILES = 1000
"""The files of one `ctx.git.commit`, beside those that its `allow` lists."""
COMMIT_FILE_BYTES = 10 * 2**20
REVIEW_DIFF_BYTES = 8 * 2**20
"""The patch that the journal keeps for a review."""
FORGE_REPLY_BYTES = 64 * 2**20
FORGE_LISTING_PAGES = 1000
DRY_RUN_STEPS = 10_000
DRY_RUN_ROUNDS = 50
"""How often a dry run repeats one step in a loop."""
DRY_RUN_SECONDS = 60.0

# Files and input.

SETTINGS_FILE_BYTES = 16 * 2**20
RESOURCE_FILE_BYTES = 512 * 1024
"""A skill, a prompt template or an agent definition."""
PLAN_BYTES = 2**20
PLAN_NODES = 500
PLAN_HANDOFF_BYTES = 16 * 2**20
PLAN_PATCHES = 10
BATCH_CELL_BYTES = 64 * 1024 * 1024
STANDARD_INPUT_BYTES = 16 * 2**20
API_KEY_CHARACTERS = 16 * 1024
IMAGE_BYTES = 3_750_000
"""It is 5 MB in Base64, the most that every provider takes."""

# Agents.

STREAM_EVENT_BYTES = 64 * 1024 * 1024
"""One server-sent event of a model's answer."""
ANSWER_CHARACTERS = 16_000_000
ANSWER_CORRECTIONS = 3
"""How often a model is asked again for a reply that is no answer."""
TOOL_RESULT_LINES = 2000
TOOL_RESULT_CHARACTERS = 50_000
READ_LINE_CHARACTERS = 10_000
REWRITTEN_FILE_BYTES = 8 * 2**20
"""A file that `write` replaces."""
EDITED_FILE_BYTES = 64 * 2**20
COMMAND_SECONDS = 600
"""Unless the agent gives a timeout."""
COMMAND_LOG_BYTES = 2**30
RUNNING_COMMANDS = 32
"""Of one agent."""
SEARCH_SECONDS = 120
SUBAGENT_TASKS = 16
DOWNLOAD_BYTES = 5 * 2**20
DOWNLOAD_SECONDS = 60
DOWNLOAD_REDIRECTS = 10
MCP_MESSAGE_BYTES = 32 * 2**20
WORKFLOW_TOOL_SECONDS = 150.0
WORKFLOW_TOOL_REPLY_BYTES = 24_000
"""Longer lists and texts are cut, and say so."""
CHAT_QUEUED_MESSAGES = 256
EXTENSION_EVENT_BACKLOG = 10_000
"""The workflow events that may wait for extensions' hooks."""

# Intercom.

MESSAGE_BYTES = 256 * 1024
"""A message with its attachments."""
ADDRESS_CHARACTERS = 1024
UNREAD_MESSAGES = 1000
"""The depth of a mailbox, whether a run's or a session's."""
SESSION_GROUPS = 64
REPLY_WAIT_SECONDS = 86_400.0
MESSAGE_AGE_SECONDS = 7 * 86_400
"""How long a session's messages are kept."""
STAGE_SOCKET_REQUEST_BYTES = 8 * 2**20

# Triggers and notifications.

WEBHOOK_BODY_BYTES = 2 * 2**20
WEBHOOK_SECONDS = 30.0
"""For a delivery's body to arrive, and again for the workflow's function to judge it."""
WEBHOOKS_PER_SECOND = 1000
"""The signed deliveries to one webhook of one server."""
POLL_SECONDS = 300.0
"""One call of a poll's function."""
QUEUED_RUNS = 10_000
"""The pending runs of a project, beyond which triggers add none."""
NOTIFIER_SECONDS = 30.0
NOTICE_AGE_SECONDS = 7 * 86_400
"""How long a notice that cannot be sent is tried again."""
LINK_SECONDS = 14 * 86_400
"""How long a notice's link answers its question."""
FORM_BYTES = 8 * 2**20
"""What a page posts."""

# Connections.

RPC_MESSAGE_BYTES = 256 * 2**20
RPC_OPEN_REQUESTS = 256
"""Of one connection."""
RPC_SUBSCRIPTIONS = 64
"""Of one connection."""
WEBSOCKET_FRAME_BYTES = 2**20
WEBSOCKET_FRAMES_PER_SECOND = 1000
"""A faster client is slowed down, and loses nothing."""
WEBSOCKET_STALL_SECONDS = 60.0
"""How long a client may leave a frame unread."""
WEBSOCKET_HANDSHAKE_SECONDS = 10.0
WEBSOCKET_CONNECTIONS = 4096
SQLITE_LOCK_SECONDS = 120.0
"""The wait for another process's write lock."""
POSTGRES_OUTAGE_SECONDS = 120.0
"""The wait for a server that has gone away."""
POSTGRES_SILENCE_SECONDS = 120.0
"""After it, a connection counts as lost."""
