"""The fixed bounds on size, nesting, count, rate and time.

`scripts/limits-page` makes docs/limits.md from the headings and comments below. A name's ending
gives its unit.
"""

KIB = 1024
MIB = 1024 * KIB
GIB = 1024 * MIB

# Mail
HEADER_BYTES = 16 * KIB  # the front matter of an envelope, a fact or `agent.md`
ENVELOPE_BYTES = 8 * MIB  # a whole envelope
ATTACHMENTS = 16  # files with one envelope
ATTACHMENT_BYTES = 1 * GIB  # one attachment
ATTACHED_FOLDERS = 32  # the latest envelopes of a thread whose files its commands can read
PIPED_BYTES = 1 * MIB  # what is piped into `ask`
PIPE_SECONDS = 3  # the silence after which `ask` ignores a pipe
PROPOSAL_LINES = 10_000  # a body that holds specs
SPECS_IN_ENVELOPE = 8  # `x-propose` blocks in one envelope
SUBSCRIPTIONS = 64  # topics that one agent hears
CLOCK_JUMP_SECONDS = 3600  # a step of the clock that retention takes for a jump
NOTICE_SECONDS = 14 * 86400  # the notice before retention deletes what may be an only copy

# Names
NAME_LENGTH = 48  # characters in an agent's name
TAG_LENGTH = 16  # characters in the tag of an address
NODE_LENGTH = 63  # characters in a node's name
TOPIC_LENGTH = 128  # characters in a topic
TOPIC_WILDCARDS = 4  # `*`s in one subscription
ID_LENGTH = 64  # characters in the id of an envelope or a thread
VERB_LENGTH = 32  # characters in a verb
VARIABLE_LENGTH = 128  # characters in the name of a secret or a variable

# Files that people write
SETTINGS_BYTES = 2 * MIB  # `config.toml`, `policy.toml`, `agent.md` or a spec
NESTING = 16  # lists, tables, dotted keys or quotes within each other: TOML, YAML, Markdown
TOML_TOKENS = 100_000  # texts, comments, lines and punctuation marks in one TOML file
QUOTED_LENGTH = 80  # characters of a bad value that an error repeats
ERROR_LENGTH = 4000  # characters in an error; its middle is cut

# The gate
SPEC_PATHS = 64  # paths under one key of a spec or a rule
ARGUMENT_BYTES = 128 * KIB  # a shell line or one argument, which is all that Linux takes
COMMAND_BYTES = 2 * MIB  # all the arguments of a command
SMALLEST_BYTES = 64 * KIB  # the least `memory` or `disk` of a spec, and size without a unit
WAITING_FOR_AGENT = 32  # specs of one agent that wait for approval
TICKET_SECONDS = 60  # from a ticket's signing to its start
OUTPUT_BYTES = 1 * MIB  # each stream of a result, head and tail; what a model reads of a file
MAILED_OUTPUT_BYTES = 256 * KIB  # each stream of a `RESULT`, head and tail
SECRET_BYTES = 64 * KIB  # a secret's value
AUDIT_SEGMENT_BYTES = 4 * MIB  # one file of the audit log, after which the next begins
AUDIT_CHECKPOINT_RECORDS = 256  # audit records between two signed checkpoints
AUDITED_CONNECTIONS = 10_000  # connections that one resident may make
HOOK_SECONDS = 2  # one call of a hook
ARTIFACT_BYTES = 64 * KIB  # the text that a hook attaches; the rest is cut
KEY_SEARCH_ENTRIES = 10_000_000  # files in a spec's paths, which are searched for keys
REMEMBERED_FOLDERS = 20_000  # folders that the next search lists only if they have changed
KEY_SEARCH_SECONDS = 120  # one search
KEY_SNIFF_BYTES = 64 * KIB  # what is read of a file such as `*.pem`, to tell whether it is a key
HIDDEN_PATHS = 256  # paths hidden in one sandbox; beyond that, whole folders are
HIDDEN_NOTE_BYTES = 1 * KIB  # hidden paths of one kind, as a result names them; it counts the rest
PROJECT_FOLDERS = 64  # folders at the top of a spec's paths that are looked into for toolchains
POINTER_BYTES = 64 * KIB  # what is read of a file such as `.nvmrc`, `pyvenv.cfg` or `.gitconfig`
GIT_INCLUDES = 32  # files of git's settings in which the user's name is looked for
FOLLOWED_LINKS = 40  # links in one path, as in Linux
HINTS = 3  # notes in one result on why the sandbox made its command fail
HINT_SECONDS = 5  # for working those out; the result then goes without
COMPLAINT_BYTES = 64 * KIB  # each stream of a failed command that is read for them, head and tail
COMPLAINTS = 16  # its lines of one kind that are looked into
HINTED_PATHS = 32  # words in one such line that are tried as paths
JOURNAL_LINES = 2000  # what the `journal` probe prints

# Workspaces
WORKSPACES = 256  # workspaces on one node; then whoever has the most loses the oldest
LONG_OUTPUT_BYTES = 1 * KIB  # a command's output that is also kept as a file
OUTPUT_FILE_BYTES = 64 * MIB  # each stream in that file; a workspace keeps twice this of them
FAILED_CHECKS = 32  # failed commands that a thread's change remembers

# The node
QUEUE_LENGTH = 1024  # entries in the queue, and specs that wait for approval
FRAME_BYTES = 64 * MIB  # one line from a client, a peer, the minds process or a model server
EVENT_BACKLOG = 4096  # events kept for a slow observer, which misses the rest
GRAPH_VERTICES = 2048  # vertices in one view of the graph; the coldest are left out
GRAPH_EDGES = 4096  # edges that one view shows, and whose heat is remembered
LINGER_SECONDS = 60  # the idle time after which a node that was started on demand leaves
LOG_BYTES = 8 * MIB  # `node.log`; one older file is kept
CHAT_REQUEST_BYTES = 32 * MIB  # one request to the OpenAI-style front door

# The console
LOGIN_LINK_SECONDS = 600  # the life of a link from `hotgraph console`
LOGIN_SECONDS = 30 * 86400  # the life of a browser's login
FEED_EVENTS = 1024  # events kept for a console that reconnects
PAGE_ROWS = 50  # threads in one page
SHOWN_REASONING_LENGTH = 20_000  # characters shown of a turn's reasoning; `trace` has all
SHOWN_TEXT_LENGTH = 100_000  # characters shown of one message
LIVE_OUTPUT_BYTES = 8 * KIB  # the end of each stream, shown while a command runs
LIVE_THREADS = 128  # threads whose unfinished replies are kept for the console
READ_THREADS = 8  # threads that are kept in the form that the console shows
LISTED_NAMES = 20_000  # names in one folder that are looked at to complete a path
PAGE_QUESTIONS = 10  # questions in one page of a thread

# Staged writes
STAGE_ENTRIES = 500_000  # files and folders in a private copy
STAGE_PATH_BYTES = 8 * KIB  # one path in it
REMEMBERED_ENTRIES = 100_000  # files in a copy that stays in memory; a larger one is reread
WATCHED_FOLDERS = 4096  # folders in a copy that is followed by file events; a larger one is walked
FSYNCED_PATHS = 32  # written files that are synced singly; for more, the whole file system is
LINGERING_BYTES = 4 * MIB  # a larger copy with no secrets is removed after `apply` has answered
LISTED_CHANGES = 1000  # changed paths that a result or a diff lists
DIFF_BYTES = 512 * KIB  # the text of a diff; `apply` still takes the whole change
DIFF_FILE_BYTES = 16 * MIB  # a file whose lines a diff shows
DIFF_SECONDS = 20  # for working out the lines of one file
SHOWN_COMMITS = 20  # commits that a diff shows for one branch
SHOWN_COMMIT_FILES = 100  # files that it shows for one commit
LIKENESS_FILES = 200  # removed files, and new ones, that are compared to find what moved
LIKENESS_BYTES = 1 * MIB  # one of those
STEADY_COPY_TRIES = 8  # tries at copying a file that is being written
PATCHED_FILE_BYTES = 16 * MIB  # a file that a `patch` may edit
GIT_INDEX_BYTES = 256 * MIB  # what is read of a git index, or of the indexes of packs

# The sandbox
SHARED_MEMORY_BYTES = 64 * MIB  # `/dev/shm`, unless `disk` is smaller
FIFO_SEARCH_ENTRIES = 1_000_000  # files in a `read` path, where it must be searched for FIFOs
FIFO_GLANCE_ENTRIES = 10_000  # those that a root node looks through for FIFOs in any other
PENDING_CONNECTS = 64  # a resident's `connect` calls that the node makes at a time; more wait
SETUP_SECONDS = 30  # for a sandbox to come up
KILL_SECONDS = 10  # for its processes to be gone after a kill
OUTPUT_GRACE_SECONDS = 2  # for a reader to take the last output of a command that was ended
SCRATCH_WATCH_SECONDS = 0.05  # between two looks at a resident's scratch space
SPARE_CELLS = 3  # sandboxes of one shape that are made ahead during a series of runs
SPARE_SECONDS = 5  # how long one of those is kept

# The proxy, for each resident
PROXY_CONNECTIONS = 128  # connections at a time; more wait
PROXY_HEADER_BYTES = 64 * KIB  # the head of a request or a response
PROXY_CONNECT_SECONDS = 10  # to look a name up, and to connect
PROXIED_LOOKUP_SECONDS = 2  # to look a name up where the node has a proxy, which can do that too
PROXY_IDLE_SECONDS = 600  # silence after which a connection is closed

# Agents
TREE_DEPTH = 4  # agents from the top of a tree to its bottom
CHILDREN = 8  # children of one agent
RESTARTS = 20  # the most that `restarts` in `agent.md` may say
BUDGET = 100_000_000  # the most that `--steps`, `--output-limit` or `--reply-limit` may say
THREAD_TURNS = 1000  # turns of all agents together, for one question
RECENT_THREADS = 256  # recent threads in which `agents` looks for open questions, besides busy ones
SHORT_THREADS = 128  # threads in use that stay in memory; any other is read again for each turn
SHORT_THREAD_BYTES = 256 * KIB  # the mail of one, beyond which it counts as long
LONG_THREAD_ENVELOPES = 32  # envelopes from which a thread counts as long too
KEPT_THREADS = 8  # long threads that stay in memory
KEPT_THREAD_BYTES = 16 * MIB  # the mail of one
THREAD_NODES = 16  # nodes of one thread, and of one call in it
TURNS_AT_ONCE = 64  # turns under way on one node
TURN_COMPLETIONS = 16  # completions in one turn
REPLY_RETRIES = 3  # retries of a reply that can't be used, each with a hint
TRIES = 3  # tries at working out an answer's value, the first included
TRY_COMMANDS = 3  # commands in each further try
CHECKED_VALUES = 3  # values in an answer; with more, only `--sure` works it out again
REPORT_EVIDENCE = 256  # tickets that one report lists
TURN_MOVES = 8  # moves in one turn
MIND_SECONDS = 30  # for the minds process to work out one prompt
MODEL_PATIENCE_SECONDS = 3600  # how long mail waits for a model server that is down
PAUSE_SECONDS = 3600  # a pause that an agent asks for
WATCHED_PAUSE_SECONDS = 30  # the same, while a person waits for the answer
CONCEPTS = 1000  # concepts of one agent
FACTS = 1000  # facts of one agent
MEMORY_BYTES = 4 * KIB  # one concept, claim or quote
MEMORY_FILE_BYTES = 64 * KIB  # a file in `concepts/` or `facts/`

# AGENTS.md and skills
INSTRUCTIONS_BYTES = 32 * KIB  # what is read of `AGENTS.md`
SKILLS = 32  # skills that a model is offered
SKILL_NAME_LENGTH = 64  # characters in a skill's name
SKILL_DESCRIPTION_LENGTH = 1024  # characters in its description; the rest is cut
SKILL_HEAD_BYTES = 4 * KIB  # the front matter of a `SKILL.md`
SKILL_BYTES = 64 * KIB  # what is read of one file of a skill

# Rollouts
ROLLOUT_LINES = 16  # `then`, and `back`
ROLLOUT_NODES = 64  # nodes that one rollout goes to
ROLLOUT_OUTPUT_LENGTH = 2000  # characters that a report shows, from the end of each line's output
KEPT_ROLLOUTS = 200  # ended rollouts that a node remembers, besides those with a change to undo

# Watches
WATCHES = 256  # watches on one node; twice as many may be approved there for one peer
WATCH_NODES = 64  # nodes that one watch runs on
WATCH_RUNS = 20  # the latest runs on each node that a watch remembers
WATCH_TEXT_LENGTH = 200  # characters on how one of those ended
WATCH_OUTPUT_LENGTH = 32_000  # characters kept of an output, head and tail, to show how it changes
WATCH_QUOTED_LENGTH = 4000  # characters of one output in a report, head and tail
WATCH_WAIT_SECONDS = 300  # what a run may take beyond its timeout, in a queue or on the way
WATCH_GAP_SECONDS = 3600  # a delay from which the operator is told that runs were missed
WATCH_REPORTS_A_DAY = 20  # reports of one watch on one node, after which it slows down
WATCH_QUIET_SECONDS = 3600  # between two reports from then on

# MCP
TOOL_SECONDS = 3600  # the longest `wait` of a tool
TOOL_REPLY_BYTES = 24_000  # a tool's whole reply, as JSON; its longest texts lose their middles
KEPT_TEXT_LENGTH = 32_000_000  # characters of the latest such texts, which `read_more` has whole
WORKSPACE_NAME_LENGTH = 200  # characters in a workspace's name
COLLECTED_ENVELOPES = 10  # envelopes in one reply; the rest stay in the inbox
SEARCHED_ENVELOPES = 1000  # a client's latest mail, in which an ended ticket is looked for
FOUND_FACTS = 50  # facts that one search returns

# Chats with agents
CHAT_BACKLOG = 256  # unhandled envelopes at which an agent takes no more questions from chats
CHAT_MARKS = 32  # the latest replies of a conversation, among which its thread is looked for
CHAT_TICKETS = 8  # tickets that a reply links to; it counts the rest
CHAT_SILENCE_SECONDS = 10  # the longest that a reply under way sends nothing

# Notifications
NOTIFY_URLS = 8  # `urls` under `[notify]`
NOTIFY_BACKLOG = 1024  # events that wait for one URL; the oldest are dropped
NOTIFY_TRIES = 4  # tries at one notification, before a long wait for the next round
NOTIFY_SECONDS = 60  # one try
UNFINISHED_CHANGE_SECONDS = 1800  # the wait for a change's question to end, before it is notified
NOTIFIED_ITEMS = 5  # items that one notification lists; it counts the rest
NOTIFIED_BYTES = 1024  # a notification's body, which is less where its service takes less
NOTIFIED_LENGTH = 400  # characters quoted of a command or a report; the rest is cut

# Webhooks
ALERT_BYTES = 256 * KIB  # the body of one request; of a longer one, this much is delivered
ALERT_FIELDS = 256  # fields of a form; one with more is taken as text
SUBJECT_LENGTH = 120  # characters in the subject that is taken from an alert; the rest is cut
ALERTS_A_MINUTE = 1000  # alerts from one token
ALERT_BACKLOG = 1000  # unhandled envelopes at which an agent takes no more alerts
REMEMBERED_ALERTS = 1000  # the latest alerts, by whose keys a retry is told

# The mesh
PIECE_BYTES = 256 * KIB  # one piece of an envelope or an attachment
PACKET_BYTES = 768 * KIB  # one sealed packet, which is under the limit of every link
WINDOW_BYTES = 2 * MIB  # sent to one peer, and not yet answered for
WINDOW_PIECES = 128  # the same, in pieces
LINK_PACKETS = 1024  # packets that wait to go out on one link
UNFINISHED_ENVELOPES = 4  # envelopes from one peer that have arrived in part
PEER_BACKLOG = 100_000  # envelopes that wait for one peer
PEER_CALLS = 64  # calls under way with one peer, in each direction
CALL_SILENCE_SECONDS = 60  # silence after which a call is given up
MAIL_SECONDS = 7 * 86400  # then an envelope that its peer never took bounces
EVIDENCE_WITH_A_REPORT = REPORT_EVIDENCE  # results that travel with a report
COMPARED_LINES = 2000  # an output that `run --on` shows as a diff; a longer one is shown whole
GOSSIP_HOPS = 8  # nodes that a topic's mail passes through

# A relay, and a node's `/relay`
EXCHANGE_BYTES = 4 * MIB  # one request
EXCHANGE_PACKETS = 256  # packets in one request or answer
EXCHANGE_SECONDS = 120  # for a request's body to arrive
PEER_REQUESTS_A_SECOND = 1000  # requests from one key
STRANGER_REQUESTS_A_SECOND = 20  # requests to a node from keys that aren't its peers
RELAY_PAIR_BYTES = 16 * MIB  # what a relay holds from one key for another
RELAY_SENDER_BYTES = 128 * MIB  # what it holds from one key
RELAY_BYTES = 1 * GIB  # what it holds in all
LISTENER_PAIR_BYTES = 8 * MIB  # what a listening node holds for one peer to collect
LISTENER_BYTES = 64 * MIB  # what it holds for all of them
