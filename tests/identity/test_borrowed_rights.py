"""Two ways in which a caller could come to use rights that are another's."""

from functools import partial
from types import SimpleNamespace

import pytest
from multidict import CIMultiDict

from proxy.auth.identity import Caller, User
from proxy.auth.reviews import Reviewer
from proxy.kube.query import Query
from proxy.kube.request import parse_request
from proxy.kube.status import ApiError
from proxy.routes.forward import caller_headers
from proxy.upstream.client import client_for_a_command
from proxy.upstream.credentials import Credentials
from proxy.upstream.kubeconfig import find_context


async def test_a_verdict_is_not_reused_for_the_same_name_in_other_groups(cluster):
    info = parse_request("GET", "/api/v1/secrets", Query(""))
    credentials = Credentials(partial(find_context, cluster.kubeconfig()), None)
    async with client_for_a_command(credentials) as own:
        await (reviewer := Reviewer(own)).authorize(User("kim", ("system:masters",)), info)
        with pytest.raises(ApiError, match="forbidden"):
            await reviewer.authorize(User("kim", ("system:authenticated",)), info)


def test_under_the_proxys_credentials_only_harmless_headers_pass():
    claims = ("Impersonate-Uid", "Impersonate-Extra-Scopes", "Impersonate-Group", "X-Remote-User")
    given = CIMultiDict(dict.fromkeys((*claims, "Authorization", "Cookie", "Accept"), "claimed"))
    http = SimpleNamespace(headers=given, remote="127.0.0.1")
    call = SimpleNamespace(http=http, caller=Caller(certified=User("kim", ("team",))))
    assert sorted(caller_headers(call).items()) == [
        ("Accept", "claimed"),
        ("Impersonate-Group", "team"),
        ("Impersonate-User", "kim"),
        ("X-Forwarded-For", "127.0.0.1"),
    ]
