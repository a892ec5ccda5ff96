#!/usr/bin/env python3
"""Write one bundle of an --external pipeline, with the standard library alone.

    millrace create sales --external --to s3://lake/sales
    writer.py sales s3://lake/sales 0 monday.jsonl --by country
    writer.py sales s3://lake/sales 1 tuesday.jsonl --by country
    millrace end sales --bundles 2

After any failure, run the same command again: the first complete attempt at a
bundle wins. It reads NATS_URL (one server, without TLS) and, for S3,
AWS_ENDPOINT_URL, AWS_REGION, AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
"""

import argparse
import collections
import hashlib
import hmac
import json
import os
import pathlib
import secrets
import socket
import sys
import time
import urllib.parse
import urllib.request

TIMEOUT = 60


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def put_file(root, key, body):
    """Store a file, and sync it and its folders: a FileResult promises that it is durable."""
    path = pathlib.Path(root, key)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "xb") as file:
        file.write(body)
        file.flush()
        os.fsync(file.fileno())
    for folder in list(path.parents)[: key.count("/") + 1]:
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def put_s3(target, key, body):
    """Store an object with a path-style request, signed by Signature Version 4."""
    endpoint = urllib.parse.urlsplit(os.environ["AWS_ENDPOINT_URL"])
    path = urllib.parse.quote(f"/{target[len('s3://'):].rstrip('/')}/{key}")
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    scope = f"{now[:8]}/{os.environ.get('AWS_REGION', 'us-east-1')}/s3/aws4_request"
    headers = {"host": endpoint.netloc, "x-amz-content-sha256": sha256(body), "x-amz-date": now}
    names = ";".join(headers)
    request = "\n".join(["PUT", path, "", *(f"{k}:{v}" for k, v in headers.items()), "", names, sha256(body)])

    signature = ("AWS4" + os.environ["AWS_SECRET_ACCESS_KEY"]).encode()
    for text in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{sha256(request.encode())}"]:
        signature = hmac.digest(signature, text.encode(), "sha256")
    headers["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={os.environ['AWS_ACCESS_KEY_ID']}/{scope}, "
        f"SignedHeaders={names}, Signature={signature.hex()}"
    )
    headers["content-type"] = "application/x-ndjson"
    url = f"{endpoint.scheme}://{endpoint.netloc}{path}"
    urllib.request.urlopen(urllib.request.Request(url, body, headers, method="PUT"), timeout=TIMEOUT).close()


class JetStream:
    """As much of the NATS protocol as it takes to publish and be acknowledged."""

    def __init__(self, url, inbox_prefix):
        server = urllib.parse.urlsplit(url)
        self.wire = socket.create_connection((server.hostname, server.port or 4222), TIMEOUT).makefile("rwb")
        self.inbox = f"{inbox_prefix}.{secrets.token_hex(12)}"
        # With no_responders, a subject that no stream takes is an answer, not a time-out.
        options = {"verbose": False, "headers": True, "no_responders": True}
        if server.password:
            options["user"], options["pass"] = map(urllib.parse.unquote, (server.username, server.password))
        self.wire.readline()  # INFO
        self.send(f"CONNECT {json.dumps(options)}\r\nSUB {self.inbox} 1")

    def send(self, text):
        self.wire.write(text.encode() + b"\r\n")
        self.wire.flush()

    def publish(self, subject, message):
        body = json.dumps(message)  # ASCII, so its length is its size
        self.send(f"PUB {subject} {self.inbox} {len(body)}\r\n{body}")
        while True:
            words = self.wire.readline().decode().split()
            if not words or words[0] == "-ERR":
                raise OSError(f"NATS: {' '.join(words[1:]) or 'the connection has closed'}")
            if words[0] == "PING":
                self.send("PONG")
            elif words[0] == "HMSG":
                raise OSError(f"no stream takes {subject}: has the pipeline been created?")
            elif words[0] == "MSG":
                ack = json.loads(self.wire.read(int(words[-1]) + 2))
                if "error" in ack:
                    raise OSError(f"NATS: {ack['error']['description']}")
                return


def read_destinations(path, field):
    """Return the file's lines, by the folder that each belongs in."""
    destinations = collections.defaultdict(list)
    with open(path, "rb") as file:
        for line in filter(None, map(bytes.strip, file)):
            destination = ""
            if field:
                value = json.loads(line).get(field)
                value = "__HIVE_DEFAULT_PARTITION__" if value in (None, "") else str(value)
                destination = f"{field}={urllib.parse.quote(value, safe='')}"
            destinations[destination].append(line + b"\n")
    return destinations


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pipeline")
    parser.add_argument("target", help="the pipeline's --to")
    parser.add_argument("bundle", type=int, help="its number, from 0")
    parser.add_argument("file", help="its records, as JSON Lines")
    parser.add_argument("--by", metavar="FIELD", help="make a folder for each value of this field")
    parser.add_argument("--inbox-prefix", default="_INBOX")
    args = parser.parse_args()
    put = put_s3 if args.target.startswith("s3://") else put_file

    # 1. Store every temp object, under names that no other attempt can have.
    attempt = secrets.token_hex(8)
    parts = []
    for index, (destination, lines) in enumerate(sorted(read_destinations(args.file, args.by).items())):
        temp = f"_millrace/temp/{args.pipeline}/{args.bundle:010d}-{attempt}-{index:07d}"
        body = b"".join(lines)
        put(args.target, temp, body)
        parts.append((destination, [{"temp": temp, "size": len(body), "records": len(lines), "sha256": sha256(body)}]))

    # 2. Announce them. A bundle with no records says so, or the commit would wait for it.
    parts = parts or [("", [])]
    nats = JetStream(os.environ["NATS_URL"], args.inbox_prefix)
    for part, (destination, files) in enumerate(parts):
        result = {
            "v": 1, "bundle": args.bundle, "attempt": attempt, "part": part, "parts": len(parts),
            "destination": destination, "files": files,
        }
        nats.publish(f"millrace.{args.pipeline}.results.{sha256(destination.encode())[:16]}", result)


if __name__ == "__main__":
    try:
        main()
    except KeyError as variable:
        sys.exit(f"writer.py: set {variable}")
    except (OSError, ValueError) as error:
        sys.exit(f"writer.py: {error}")
