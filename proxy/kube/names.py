"""The names of objects, as people type them."""

from proxy.kube.labels import is_subdomain

ACCOUNT_PREFIX = "system:serviceaccount:"
"""A ServiceAccount's user name is this, its namespace, a colon and its name."""


def parse_name(text: str) -> str:
    if not is_subdomain(text):
        raise ValueError(f"{text!r} is not the name of an object")
    return text


def parse_namespace(text: str) -> str:
    if "." in text or len(text) > 63 or not is_subdomain(text):
        raise ValueError(f"{text!r} is not the name of a namespace")
    return text


def parse_reference(text: str) -> tuple[str, str]:
    namespace, slash, name = text.partition("/")
    if not slash:
        raise ValueError(f"{text!r} is not NAMESPACE/NAME")
    return parse_namespace(namespace), parse_name(name)
