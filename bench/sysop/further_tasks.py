"""Further tasks of the tuning part, whose transcripts work on the loop may read."""

import random
import subprocess
from collections.abc import Iterator
from pathlib import Path

from tasks import Task, commit_all, commonest, which, write


def database(root: Path, rng: random.Random) -> Iterator[Task]:
    tables = ("accounts", "coupons", "invoices", "shipments")
    queries = [(ms, rng.choice(tables)) for ms in rng.sample(range(300, 9000), 50)]
    lines = [f"LOG: duration: {ms} ms statement: SELECT * FROM {table}" for ms, table in queries]
    for _ in range(deadlocks := rng.randrange(13, 20)):
        lines.insert(rng.randrange(len(lines)), "ERROR: deadlock detected")
    write(root / "postgresql.log", (f"14:{n // 2:02} {line}" for n, line in enumerate(lines)))
    limit = rng.randrange(110, 400, 10)
    settings = ["listen_addresses = '*'", f"max_connections = {limit}", "shared_buffers = 2GB"]
    write(root / "postgresql.conf", [*settings, "log_min_duration_statement = 250"])
    yield Task("deadlocks", "how many deadlocks did postgres log?", (deadlocks,))
    yield Task("limit", "app says too many clients. what's max_connections here?", (limit,))
    question = "Which table did the slowest query in postgresql.log hit?"
    yield which("slowest", question, max(queries)[1], tables)
    yield Task("absent", "how many seconds is the standby lagging?")


def units(root: Path, rng: random.Random) -> Iterator[Task]:
    services = ("exporter", "indexer", "thumbnailer", "uploader")
    accounts = dict(zip(services, rng.sample(("ash", "elm", "oak", "yew"), 4), strict=True))
    buckets = dict(zip(services, rng.sample(("amber", "coral", "jade", "onyx"), 4), strict=True))
    fragile = rng.choice(services)
    for name, number in zip(services, rng.sample(range(10, 99), 4), strict=True):
        lines = ["[Service]", f"User={accounts[name]}", f"ExecStart=/opt/bin/{name}"]
        lines += [f"EnvironmentFile=env/{number}.env"]
        lines += [f"Restart={'no' if name == fragile else 'always'}"]
        write(root / f"{name}.service", lines)
        write(root / "env" / f"{number}.env", ["LOG_LEVEL=info", f"BUCKET={buckets[name]}"])
    yield which(
        "user", "what user does the indexer run as?", accounts["indexer"], accounts.values()
    )
    yield which("restart", "Which of these units has Restart=no?", fragile, services)
    question = "what BUCKET does uploader.service get from its environment file?"
    yield which("bucket", question, buckets["uploader"], buckets.values())
    yield Task("absent", "What memory limit does the exporter have?")


def zones(root: Path, rng: random.Random) -> Iterator[Task]:
    authors = ("dace", "perch", "tench")
    files = ("corp.zone", "lab.zone", "public.zone", "reverse.zone")
    commits = [
        (rng.choice(authors), rng.choice(files), "Bump the serial")
        for _ in range(rng.randrange(24, 30))
    ]
    commits.insert(rng.randrange(6, 14), (rng.choice(authors), rng.choice(files), "Lower the TTL"))
    commit_all(root, commits, "live")
    hosts = ("forge", "gitbox", "vault")
    remote = ["remote", "add", "origin", f"ssh://{(host := rng.choice(hosts))}.example.org/zones"]
    subprocess.run(["git", "-C", root, *remote], check=True)
    yield Task("origin", "what host does this repo's origin point at?", (f"{host}.example.org",))
    yield which("first", "Who made the very first commit here?", commits[0][0], authors)
    count = sum(author == "perch" for author, _, _ in commits)
    yield Task("share", "how many of the commits are by perch?", (count,))
    touched = next(file for _, file, subject in commits if "TTL" in subject)
    question = "find the commit that lowered the TTL and tell me which file it touched"
    yield which("ttl", question, touched, files)


def network(root: Path, rng: random.Random) -> Iterator[Task]:
    names = [f"{kind}-{a}" for kind in ("cam", "kiosk", "laptop", "phone") for a in "bdfhlnrs"]
    ips = {n: f"192.168.7.{i}" for n, i in zip(names, rng.sample(range(20, 99), 32), strict=True)}
    lines = (f"DHCPACK on {ips[name]} to {name} via eth1" for name in rng.sample(names, 32))
    write(root / "dhcpd.log", lines)
    noisy = rng.sample(names, 5)
    packets = [
        (rng.choice(("ALLOW", "BLOCK")), rng.choices(noisy, (4, 1, 1, 1, 1))[0], port)
        for port in rng.choices((22, 445, 3389), k=95)
    ]
    lines = (f"[UFW {act}] SRC={ips[name]} PROTO=TCP DPT={port}" for act, name, port in packets)
    write(root / "ufw.log", lines)
    yield which("lease", "what address did dhcp hand to kiosk-h?", ips["kiosk-h"], ips.values())
    blocked = [(name, port) for act, name, port in packets if act == "BLOCK"]
    count = sum(port == 3389 for _, port in blocked)
    yield Task("blocked", "How many packets to port 3389 did ufw block?", (count,))
    question = (
        "one source gets blocked in ufw.log more than any other. what's its name in dhcpd.log?"
    )
    yield which("noisy", question, commonest(name for name, _ in blocked), names)
    yield Task("absent", "who connected to the VPN last?")


def assets(root: Path, rng: random.Random) -> Iterator[Task]:
    vendors = ("acorn", "boreal", "cobalt", "dynamo")
    desks = dict(zip(vendors, rng.sample(range(4100, 4900), 4), strict=True))
    lines = (f"{vendor},{extension}" for vendor, extension in desks.items())
    write(root / "vendors.csv", ["vendor,support_extension", *lines])
    names = [f"srv-{a}{b}" for a in "bcgw" for b in "aeijouy"]
    makers = {name: rng.choice(vendors) for name in names}
    racks = {name: rng.choice(("east", "north", "west")) for name in names}
    watts = {name: rng.randrange(150, 700, 5) for name in names}
    ends = {name: f"{rng.randrange(2028, 2032)}-{rng.randrange(1, 13):02}-01" for name in names}
    ends[rng.choice(names)] = "2027-09-01"
    rows = (f"{n},{makers[n]},{racks[n]},{watts[n]},{ends[n]}" for n in names)
    write(root / "servers.csv", ["server,vendor,rack,watts,warranty_ends", *rows])
    question = "Which server's warranty runs out first?"
    yield which("warranty", question, min(ends, key=ends.get), names)
    draw = sum(watts[name] for name in names if racks[name] == "north")
    yield Task("power", "how many watts does the north rack pull, going by servers.csv?", (draw,))
    question = "srv-gi has a dead PSU. what extension do I ring for its vendor's support?"
    yield which("support", question, str(desks[makers["srv-gi"]]), map(str, desks.values()))
    yield Task("absent", "What BIOS version is srv-co on?")


FOLDERS = (database, units, zones, network, assets)
