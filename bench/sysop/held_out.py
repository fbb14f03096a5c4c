"""The held-out part, written without sight of the loop.

Whoever tunes the loop must not read this file, nor these tasks' transcripts.
"""

import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tasks import Task, commit_all, commonest, which, write


def bans(root: Path, rng: random.Random) -> Iterator[Task]:
    jails = ("dovecot", "proftpd", "roundcube")
    times = dict(zip(jails, rng.sample(range(700, 9000, 100), 3), strict=True))
    sections = ([f"[{j}]", "enabled = true", f"bantime = {times[j]}", ""] for j in jails)
    write(root / "jail.local", (line for section in sections for line in section))
    ips = [f"203.0.113.{n}" for n in rng.sample(range(20, 99), 17)]
    caught = {ip: rng.choice(jails) for ip in ips}
    banned = rng.choices(ips, k=26)
    events = [f"[{caught[ip]}] {act} {ip}" for ip in banned for act in ("Found", "Found", "Ban")]
    events += [f"[{caught[ip]}] Found {ip}" for ip in rng.sample(ips, 2)]
    lines = (f"2026-02-02 05:{n // 2:02} fail2ban {event}" for n, event in enumerate(events))
    write(root / "fail2ban.log", lines)
    question = "How many different addresses has fail2ban banned? Count repeat offenders once."
    yield Task("distinct", question, (len(set(banned)),))
    yield which("recent", "what's the most recent IP to get banned?", banned[-1], ips)
    question = f"customer at {banned[9]} is locked out. what's the bantime of the jail that got it?"
    yield which("bantime", question, str(times[caught[banned[9]]]), map(str, times.values()))
    yield Task("absent", f"what country is {banned[3]} from?")


def nightly(root: Path, rng: random.Random) -> Iterator[Task]:
    shares = ("homes", "photos", "scans", "webroot")
    broken, bad_day = rng.choice(shares), rng.randrange(3, 6)
    copied, skipped = {}, {}
    for day in range(2, 8):
        lines = []
        for share in shares:
            copied[day, share] = rng.randrange(200, 990)
            skipped[day, share] = rng.randrange(2, 9)
            lines.append(f"starting {share}")
            lines += [
                f"skipped {share}/f{n}.dat: Permission denied"
                for n in rng.sample(range(100, 999), skipped[day, share])
            ]
            failed = (day, share) == (bad_day, broken)
            end = "aborted: No space left on device" if failed else "finished"
            lines.append(f"{share} {end}, {copied[day, share]} files copied")
        write(root / f"backup-2026-02-{day:02}.log", lines, day - 2)
    question = "One of the backups ran out of space this week. Which share was it doing?"
    yield which("space", question, broken, shares)
    question = "count the Permission denied lines in backup-2026-02-06.log for me"
    yield Task("denied", question, (sum(skipped[6, share] for share in shares),))
    question = "in the newest log, how many files were copied for photos?"
    yield Task("newest", question, (copied[7, "photos"],))
    yield Task("absent", "Who ran the last restore?")


def schedule(root: Path, rng: random.Random) -> Iterator[Task]:
    scripts = ("digest", "mirror", "reindex", "sweep")
    paused = rng.choice(scripts[:3])
    inbox = f"{rng.choice(('oncall', 'pager', 'sysadmins'))}@example.org"
    hours = dict(zip(scripts, rng.sample(range(1, 7), 4), strict=True))
    lines = ["SHELL=/bin/sh", f"MAILTO={inbox}"]
    lines += [f"{'#' * (s == paused)}30 {hours[s]} * * * root jobs/{s}.sh" for s in scripts]
    write(root / "crontab", lines)
    keep = rng.randrange(31, 90)
    bodies = {
        "digest": "logwatch --range yesterday",
        "mirror": "debmirror /srv/mirror",
        "reindex": "updatedb --prunepaths /srv/mirror",
        "sweep": 'find /var/spool/reports -mtime +"$KEEP_DAYS" -delete',
    }
    for name in scripts:
        write(root / "jobs" / f"{name}.sh", ["#!/bin/sh", ". ./defaults", bodies[name]])
    write(root / "defaults", ["NICE=10", f"KEEP_DAYS={keep}", "LOCK=/run/jobs.lock"])
    yield Task("mail", "I never see cron's output. Where is it being mailed to?", (inbox,))
    yield which("paused", "which job is commented out in the crontab?", paused, scripts)
    question = "sweep.sh deletes old reports. After how many days?"
    yield Task("keep", question, (keep,))
    yield Task("absent", "what time does certbot run?")


def stack(root: Path, rng: random.Random) -> Iterator[Task]:
    services = ("gitea", "jellyfin", "miniflux", "nextcloud", "syncthing")
    ports = dict(zip(services, rng.sample(range(8100, 8999), 5), strict=True))
    tags = {name: f"{rng.randrange(2, 9)}.{rng.randrange(11, 40)}.2" for name in services}
    risky = rng.choice(services)
    pins = dict(zip(services, ("GIT", "MEDIA", "FEEDS", "CLOUD", "SYNC"), strict=True))
    lines = ["services:"]
    for name in services:
        lines += [f"  {name}:", f"    image: {name}:${{{pins[name]}_TAG}}", "    ports:"]
        lines += [f'      - "{ports[name]}:80"', "    restart: unless-stopped"]
        lines += ["    env_file: common.env"]
        lines += ["    privileged: true"] * (name == risky)
    write(root / "docker-compose.yml", lines)
    zone = rng.choice(("Helsinki", "Lisbon", "Vienna"))
    write(root / ".env", [f"{pins[name]}_TAG={tags[name]}" for name in services])
    write(root / "common.env", ["PUID=1000", "PGID=1000", f"TZ=Europe/{zone}"])
    taken = rng.choice([name for name in services if name != risky])
    question = f"port {ports[taken]} is already taken on the host, which container has it?"
    yield which("taken", question, taken, services)
    question = "Which version of miniflux will compose pull, with the variables in .env filled in?"
    yield which("tag", question, tags["miniflux"], tags.values())
    yield which("privileged", "which of the containers runs privileged?", risky, services)
    yield Task("zone", "what timezone is this stack configured with?", (zone,))


def dotfiles(root: Path, rng: random.Random) -> Iterator[Task]:
    authors = ("hazel", "larch", "spruce", "willow")
    files = ("bashrc", "inputrc", "tmux.conf", "vimrc")
    commits = [
        (rng.choice(authors), file, f"{rng.choice(('Adjust', 'Simplify'))} {file}")
        for file in rng.choices(files, (3, 1, 1, 1), k=31)
    ]
    commits.insert(rng.randrange(8, 20), (rng.choice(authors), "screenrc", "Start a screenrc"))
    commits.append((rng.choice(authors), rng.choice(files[1:]), "Fix a typo"))
    commit_all(root, commits, "master")
    spare = rng.choice(("darkmode", "laptop", "zsh-trial"))
    subprocess.run(["git", "-C", root, "update-ref", f"refs/heads/{spare}", "HEAD~4"], check=True)
    question = "what file did the last commit change?"
    yield which("last", question, commits[-1][1], (*files, "screenrc"))
    count = sum(file == "bashrc" for _, file, _ in commits)
    yield Task("touched", "How many commits have touched bashrc?", (count,))
    yield Task("branch", "there's a second branch besides master, what's it called?", (spare,))
    adder = next(author for author, file, _ in commits if file == "screenrc")
    yield which("added", "who added screenrc to the repo?", adder, authors)


def alerting(root: Path, rng: random.Random) -> Iterator[Task]:
    authors = ("badger", "stoat", "vole")
    files = ("blackbox.yml", "receivers.yml", "rules.yml", "targets.yml")
    commits = [
        (rng.choice(authors), rng.choice(files), f"OPS-{n}: tune thresholds")
        for n in rng.sample(range(300, 600), 27)
    ]
    ticket, at = rng.randrange(600, 900), rng.randrange(5, 12)
    commits[at] = (rng.choice(authors), "rules.yml", f"OPS-{ticket}: silence the swap alert")
    commit_all(root, commits, "main")
    git = ["git", "-C", root]
    since = rng.randrange(6, 10)
    for tag, back in (("v1.4", since + 11), ("v1.5", since)):
        subprocess.run([*git, "update-ref", f"refs/tags/{tag}", f"HEAD~{back}"], check=True)
    gone = rng.choice(files)
    (root / gone).unlink()
    question = "Under what ticket number was the swap alert silenced? Should be in the git log."
    yield Task("ticket", question, (str(ticket),))
    yield Task("since", "how many commits have gone in since the newest tag?", (since,))
    question = "I think I rm'd a tracked file by accident. Which one is missing?"
    yield which("deleted", question, gone, files)
    yield Task("absent", "who committed the change to loki.yml?")


def cloud(root: Path, rng: random.Random) -> Iterator[Task]:
    projects = ("atlas", "beacon", "comet", "delta")
    names = [f"vm-{a}{b}" for a in "dhnr" for b in "aeiouwxyz"]
    homes = {name: rng.choice(projects) for name in names}
    costs = dict(zip(names, rng.sample(range(15, 240), len(names)), strict=True))
    states = {name: rng.choice(("running", "running", "stopped")) for name in names}
    rows = (f"{n},{homes[n]},{states[n]},{costs[n]}" for n in names)
    write(root / "instances.csv", ["instance,project,state,monthly_eur", *rows])
    waste = sum(costs[name] for name in names if states[name] == "stopped")
    yield Task("waste", "How much are we paying per month for the stopped instances?", (waste,))
    yield which("dearest", "most expensive VM?", max(costs, key=costs.get), names)
    owners = dict(zip(projects, rng.sample(("bison", "gecko", "koala", "tapir"), 4), strict=True))
    write(root / "projects.csv", ["project,owner", *(",".join(pair) for pair in owners.items())])
    question = "who owns the project with the most instances"
    yield which("crowded", question, owners[commonest(homes.values())], owners.values())
    yield Task("absent", "Which region is vm-ho running in?")


def drives(root: Path, rng: random.Random) -> Iterator[Task]:
    hosts = ("aspen", "maple", "poplar", "rowan", "sumac")
    serials = [f"ZK{n}" for n in rng.sample(range(1000, 9999), 40)]
    places = {s: (hosts[n // 8], f"sd{'abcdefgh'[n % 8]}") for n, s in enumerate(serials)}
    write(root / "bays.csv", ["host,device,serial", *(",".join((*places[s], s)) for s in serials)])
    hours = dict(zip(serials, rng.sample(range(2000, 60_000), 40), strict=True))
    heat = {serial: rng.randrange(30, 54) for serial in serials}
    dying = rng.choice(serials)
    rows = (f"{s},{hours[s]},{heat[s]},{48 * (s == dying)}" for s in sorted(serials))
    write(root / "smart.csv", ["serial,power_on_hours,temp_c,reallocated", *rows])
    question = "how many drives in smart.csv are hotter than 45 degrees?"
    yield Task("hot", question, (sum(degrees > 45 for degrees in heat.values()),))
    question = "Need the serial number of sdc in poplar, please."
    yield which("serial", question, serials[2 * 8 + 2], serials)
    question = "Only one drive has reallocated sectors. Which host is it sitting in?"
    yield which("dying", question, places[dying][0], hosts)
    question = "how many hours has rowan's sdg been powered on?"
    yield Task("hours", question, (hours[serials[30]],))


def uploads(root: Path, rng: random.Random) -> Iterator[Task]:
    users = ("egret", "gannet", "osprey", "puffin")
    hoarder, pdfs, paths = rng.choice(users), 0, []
    numbers = iter(rng.sample(range(100, 999), 60))
    for user in users:
        for kind in rng.choices(("pdf", "txt", "xml"), k=rng.randrange(9, 14)):
            paths.append(root / user / f"doc{next(numbers)}.{kind}")
            size = rng.randrange(200, 600) * (8 if user == hoarder else 1)
            write(paths[-1], ["scanned page"] * size, rng.randrange(20))
            pdfs += kind == "pdf"
    empty = rng.choice(paths)
    write(empty, [], 3)
    yield Task("pdfs", "how many PDFs are under here, subfolders and all?", (pdfs,))
    yield which("hog", "Disk is filling up. Whose directory takes the most space?", hoarder, users)
    question = "an upload got cut off and left a zero-byte file somewhere, what's its name?"
    yield which("empty", question, empty.stem, (path.stem for path in paths))
    yield Task("absent", "where did the ubuntu iso end up?")


def releases(root: Path, rng: random.Random) -> Iterator[Task]:
    builds = ("agate", "beryl", "garnet", "opal", "topaz")
    migrations = dict(zip(builds, rng.sample(range(13, 30), 5), strict=True))
    for day, build in enumerate(builds):
        write(root / "builds" / build / "app.py", ["print('serving')"], day)
        for n in range(migrations[build]):
            name = f"{rng.choice(('add', 'alter', 'drop'))}_{n + 40}.sql"
            write(root / "builds" / build / "migrations" / name, ["-- schema change"], day)
    (root / "current").symlink_to(f"builds/{(live := rng.choice(builds[1:4]))}")
    hooks = ("drain", "notify", "restart", "warmup")
    stuck = rng.choice(hooks)
    for name in hooks:
        write(path := root / "hooks" / f"{name}.sh", ["#!/bin/sh", f"logger {name}"])
        path.chmod(0o644 if name == stuck else 0o755)
    yield which("link", "Where does the current symlink point?", live, builds)
    yield which("mode", "forgot to chmod +x one of the hooks. which one?", stuck, hooks)
    question = "How many migration files are in the build that's deployed right now?"
    yield Task("migrations", question, (migrations[live],))
    yield Task("absent", "why was the last deploy rolled back?")


FOLDERS = (bans, nightly, schedule, stack, dotfiles, alerting, cloud, drives, uploads, releases)
