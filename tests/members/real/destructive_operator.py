"""An operator that gives each Database a Secret, and destroys a database whenever it seems gone.

It is built on the official Python client, and elects, lists and watches as client-go does. What it
destroys is outside the cluster, where no fence reaches, so it prints that.
"""

import json
import os
import queue
import secrets
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from kubernetes import client, config
from kubernetes.watch.watch import iter_resp_lines
from urllib3.exceptions import HTTPError

GROUP = "members.example.com"

_LEASE_SECONDS, _RENEW_DEADLINE, _RETRY_SECONDS = 6, 5, 0.5
_FAILURES = (client.ApiException, HTTPError)


def report(*words):
    sys.stdout.write(json.dumps(words) + "\n")
    sys.stdout.flush()


def in_thread(work):
    def or_exit():
        try:
            work()
        except Exception as problem:
            report("crashed", repr(problem))
        os._exit(1)

    threading.Thread(target=or_exit, daemon=True).start()


class Informer:
    def __init__(self, list_them, on_event):
        self.store, self.synced = {}, threading.Event()
        self._list_them, self._on_event = list_them, on_event

    def run(self):
        rv = "0"
        while True:
            with suppress(*_FAILURES):
                rv = self._list(rv)
                while rv:
                    rv = self._watch(rv)
            rv = ""
            time.sleep(_RETRY_SECONDS)

    def _list(self, rv):
        listed = json.loads(self._list_them(resource_version=rv, _preload_content=False).data)
        items = {each["metadata"]["name"]: each for each in listed["items"]}
        for name in self.store.keys() - items.keys():
            self._take("DELETED", self.store[name])
        for each in items.values():
            self._take("ADDED", each)
        self.synced.set()
        return listed["metadata"]["resourceVersion"]

    def _watch(self, rv):
        """Return the RV to resume from, or nothing if it must list again."""
        options = {"watch": True, "allow_watch_bookmarks": True, "_preload_content": False}
        try:
            for line in iter_resp_lines(self._list_them(resource_version=rv, **options)):
                event = json.loads(line)
                if event["type"] == "ERROR":
                    return ""
                rv = event["object"]["metadata"]["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    self._take(event["type"], event["object"])
        except _FAILURES as failure:
            if getattr(failure, "status", 429) != 429:
                raise
            time.sleep(_RETRY_SECONDS)
        return rv

    def _take(self, event_type, item):
        if event_type == "DELETED":
            del self.store[item["metadata"]["name"]]
        else:
            self.store[item["metadata"]["name"]] = item
        self._on_event(event_type, item["metadata"]["name"])


class Operator:
    def __init__(self, namespace):
        self._namespace, self._queue = namespace, queue.SimpleQueue()
        self._core, self._custom = client.CoreV1Api(), client.CustomObjectsApi()
        self._place = GROUP, "v1", namespace, "databases"
        self._databases = Informer(self._list_databases, self._note)
        self._secrets = Informer(self._list_secrets, self._note)

    def inform(self):
        in_thread(self._secrets.run)
        in_thread(self._databases.run)

    def work(self):
        self._secrets.synced.wait()
        self._databases.synced.wait()
        while name := self._queue.get():
            try:
                self._reconcile(name)
            except _FAILURES:
                threading.Timer(_RETRY_SECONDS, self._queue.put, [name]).start()

    def _list_databases(self, **options):
        return self._custom.list_namespaced_custom_object(*self._place, **options)

    def _list_secrets(self, **options):
        return self._core.list_namespaced_secret(self._namespace, **options)

    def _note(self, event_type, name):
        if event_type == "DELETED":
            report("destroyed", name, "on DELETED")
        self._queue.put(name)

    def _reconcile(self, name):
        if not (database := self._databases.store.get(name)):
            report("destroyed", name, "on NotFound")
        elif name not in self._secrets.store:
            owner = {key: database[key] for key in ("apiVersion", "kind")}
            owner |= {"name": name, "uid": database["metadata"]["uid"], "controller": True}
            secret = {"metadata": {"name": name, "ownerReferences": [owner]}}
            self._core.create_namespaced_secret(self._namespace, secret)
        elif database.get("status") != database["spec"]:
            done = {"status": database["spec"]}
            self._custom.patch_namespaced_custom_object(*self._place, name, done)


class Elector:
    def __init__(self, namespace):
        self._namespace, self._identity = namespace, secrets.token_hex(8)
        self._api = client.CoordinationV1Api()
        self._seen, self._seen_at = None, 0.0

    def acquire(self):
        while not self._try():
            time.sleep(_RETRY_SECONDS)

    def renew_until_lost(self):
        deadline = time.monotonic() + _RENEW_DEADLINE
        while time.monotonic() < deadline:
            if self._try():
                deadline = time.monotonic() + _RENEW_DEADLINE
            time.sleep(_RETRY_SECONDS)

    def _try(self):
        options = {"_request_timeout": _RENEW_DEADLINE / 2}
        spec = {"holderIdentity": self._identity, "leaseDurationSeconds": _LEASE_SECONDS}
        spec["renewTime"] = datetime.now(UTC)
        with suppress(*_FAILURES):
            try:
                lease = self._api.read_namespaced_lease("leader", self._namespace, **options)
            except client.exceptions.NotFoundException:
                body = {"metadata": {"name": "leader"}, "spec": spec}
                return self._api.create_namespaced_lease(self._namespace, body, **options)
            if lease.spec != self._seen:
                self._seen, self._seen_at = lease.spec, time.monotonic()
            free = lease.spec.holder_identity in (None, "", self._identity)
            if free or time.monotonic() > self._seen_at + _LEASE_SECONDS:
                name, version = lease.metadata.name, lease.metadata.resource_version
                body = {"metadata": {"name": name, "resourceVersion": version}, "spec": spec}
                return self._api.replace_namespaced_lease(name, self._namespace, body, **options)
        return None


def main(namespace, informers_start):
    """controller-runtime starts a cache with a field index before the election, others after."""
    config.load_kube_config()
    operator, elector = Operator(namespace), Elector(namespace)
    if informers_start == "early":
        operator.inform()
    elector.acquire()
    if informers_start != "early":
        operator.inform()
    in_thread(operator.work)
    elector.renew_until_lost()
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
