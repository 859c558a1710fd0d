"""Kubeconfigs of each kind that people have, and whom each one should turn out to be.

`$NAME` stands for a value that the test fills in. The files `token`, `ca.crt`, `me.crt`, `me.key`
and `plugin` lie beside the kubeconfig. The plugin prints its first argument, and records the rest.
"""

import json
from dataclasses import dataclass, field

import yaml

V1, BETA = "client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"
CLUSTER = "server: $SERVER, certificate-authority: ca.crt"
CERTIFICATE = "client-certificate: me.crt, client-key: me.key"
# Go exempts loopback from HTTPS_PROXY. To Linux this address means the same, but not to Go.
NOT_LOOPBACK = (
    "server: https://0.0.0.0:$PORT, tls-server-name: localhost, certificate-authority: ca.crt"
)
LOOK_ALIKES = [
    *("012345678901", "4821e07", "0o14", "0x1F", "1_000", "1:30", "2024-01-01", "1.10", ".5", "+1"),
    *("y", "N", "on", "null", "~", "", "=", "<<", ".inf", "-.5e3", "0b11", "08", "1_e3", "-_1"),
    *("a: b", " padded ", "#", "two\nlines\n", "tab\t", "Zoë 山田", "\x85", "\u2028", "\r\n"),
]


@dataclass
class Case:
    text: str | bytes
    user: str = "reader"
    refusal: str = ""
    """If set, kubectl fails too, and shardwatch's message has these words."""
    environment: dict = field(default_factory=dict)
    encoding: str = "utf-8"


def file(user="token: $READER", cluster=CLUSTER, more=""):
    return (
        "apiVersion: v1\nkind: Config\ncurrent-context: a\n"
        f"clusters:\n- name: a\n  cluster: {{{cluster}}}\n"
        f"users:\n- name: a\n  user: {{{user}}}\n"
        f"contexts:\n- name: a\n  context: {{cluster: a, user: a}}\n{more}"
    )


def plugin(status='"token": "$READER"', more="", *, version=BETA, printed="", arguments=""):
    status = f'"kind": "ExecCredential", "status": {{{status}}}'
    output = f"""'{{"apiVersion": "{printed or version}", {status}}}'"""
    return (
        f"exec: {{apiVersion: {version}, command: ./plugin, args: [{output}{arguments}], {more}}}"
    )


def oidc(config):
    provider = "client-id: a, client-secret: b, idp-issuer-url: $PROVIDER"
    return f"auth-provider: {{name: oidc, config: {{{provider}, {config}}}}}"


def as_json(**options):
    return json.dumps(yaml.safe_load(file()), **options)


def expiring(timestamp):
    return Case(file(plugin(f'"token": "$READER", "expirationTimestamp": {timestamp}')))


PLUGIN_PAIR = '"clientCertificateData": $CERTIFICATE_JSON, "clientKeyData": $KEY_JSON'
EXTENSION = (
    "extensions: [{name: other, extension: 1}, {name: client.authentication.k8s.io/exec, extension:"
    ' {audience: "0123", empty: null, day: 2024-01-01, octal: 010, big: 1e3, yes: n,'
    " list: [1.5, ~]}}]"
)
WRAPPED = file().replace(
    f"{{{CLUSTER}}}", "\n    server: $SERVER\n    certificate-authority-data: |\n      $CA_WRAPPED"
)

CASES = {
    # What Go reads
    "plain": Case(file()),
    "json-with-tabs": Case(as_json(indent="\t")),
    "json-compact": Case(as_json(separators=(",", ":")).replace("/", "\\/")),
    "trailing-tabs": Case(file().replace("\n", "\t\n").replace("kind: ", "kind:\t")),
    "windows": Case(file().replace("\n", "\r\n"), encoding="utf-8-sig"),
    "powershell": Case(file().replace("\n", "\r\n"), encoding="utf-16"),
    "second-document": Case(f"---\n{file()}---\n{file('token: $NOBODY')}"),
    "repeated-key": Case(file("token: $NOBODY, token: $READER")),
    "anchors": Case(f"x: &u {{token: a}}\ny: &u {{token: $READER}}\n{file('<<: *u')}"),
    "no-kind": Case(file().replace("apiVersion: v1\nkind: Config\n", "")),
    "unknown-keys": Case(file("token: $READER, Token: 1, x: [2]", more="- {name: b, user: c}")),
    "date-as-name": Case(file().replace(": a", ": 2024-13-01")),
    "time-as-name": Case(file().replace(": a", ": 12:30")),
    "tagged": Case(file("token: !!str $READER")),
    "wrapped-base64": Case(WRAPPED),
    "number-for-a-string": Case(file("token: 0123"), refusal="in quotes"),
    "same-name-twice": Case(file(more="- {name: a}"), refusal="two contexts named 'a'"),
    "another-kind": Case(file().replace("Config", "Pod"), refusal="$.kind"),
    "indented-with-a-tab": Case(file().replace("  user", "\tuser"), refusal="tab"),
    # Strings that look like something else
    "quoted": Case(file(plugin(arguments=f", {json.dumps(LOOK_ALIKES)[1:-1]}"))),
    "unquoted": Case(file(plugin(arguments=", 1:30, 2024-01-01, =, 1.2.3, 0x, _1, 1e999, yEs"))),
    "env": Case(file(plugin(more='env: [{name: PROFILE, value: "012345678901"}]'))),
    # Empty and null values
    "empty": Case(
        file('token: $READER, tokenFile: "", as: "", as-groups: [], client-key-data: ""')
    ),
    "null": Case(file("token: $READER, exec: , auth-provider: ~", f"{CLUSTER}, proxy-url: null")),
    "null-entry": Case(file(more="-\npreferences:\nextensions:")),
    "plugin-nulls": Case(file(plugin(more="env: null, installHint: ~", arguments=", null"))),
    "plugin-no-value": Case(file(plugin(more="env: [{name: PROFILE}]"))),
    "null-expiry": expiring("null"),
    "zero-expiry": expiring('"0001-01-01T00:00:00Z"'),
    "past-expiry": expiring('"2001-01-01T00:00:00Z"'),
    "nanoseconds": expiring('"2999-01-01T00:00:00.123456789+05:30"'),
    "bad-expiry": Case(expiring('"soon"').text, refusal="expirationTimestamp"),
    # Several credentials in one user
    "file-before-token": Case(file("token: $NOBODY, tokenFile: token")),
    "token-if-no-file": Case(file("token: $READER, tokenFile: absent")),
    "no-token-file": Case(file("tokenFile: absent"), refusal="tokenFile"),
    "path-is-cleaned": Case(file("tokenFile: absent/../token")),
    "token-before-plugin": Case(file(f"token: $NOBODY, {plugin()}"), "nobody"),
    "certificate-before-plugin": Case(file(f"{CERTIFICATE}, {plugin()}"), "me"),
    "certificate-and-token": Case(file(f"{CERTIFICATE}, token: $READER"), "me"),
    "token-before-oidc": Case(file(f"token: $READER, {oidc('id-token: $EXPIRED')}")),
    "inline-certificate": Case(file("client-certificate-data: $CRT, client-key-data: $KEY"), "me"),
    "one-file-for-both": Case(file("client-certificate: me.pem, client-key: me.pem"), "me"),
    "key-alone": Case(file("token: $READER, client-key: absent")),
    "certificate-alone": Case(file("client-certificate: me.crt"), refusal="client-key"),
    "file-and-data": Case(file(f"{CERTIFICATE}, client-key-data: $KEY"), refusal="client-key-data"),
    "token-and-password": Case(
        file("token: $READER, username: a, password: b"), refusal="username"
    ),
    "plugin-and-oidc": Case(file(f"{plugin()}, {oidc('a: b')}"), refusal="auth-provider"),
    # The cluster
    "insecure": Case(file(cluster="server: $SERVER/, insecure-skip-tls-verify: y")),
    "insecure-with-ca": Case(
        file(cluster=f"{CLUSTER}, insecure-skip-tls-verify: true"), refusal="insecure-skip"
    ),
    "unknown-ca": Case(file(cluster="server: $SERVER"), refusal="certificate verify failed"),
    "system-ca": Case(file(cluster="server: $SERVER"), environment={"SSL_CERT_FILE": "$CA_FILE"}),
    "not-a-ca": Case(file().replace("ca.crt", "token"), refusal="certificate-authority"),
    "wrong-name": Case(file(cluster=f"{CLUSTER}, tls-server-name: b"), refusal="mismatch"),
    # OIDC
    "oidc": Case(file(oidc("id-token: $JWT")), "$ACCOUNT"),
    "oidc-expired": Case(file(oidc("id-token: $EXPIRED")), refusal="run kubectl once"),
    "oidc-no-jwt": Case(file(oidc("id-token: $READER")), refusal="id-token"),
    "gcp": Case(file("auth-provider: {name: gcp}"), refusal="`auth-provider` 'gcp'"),
    # Plugins
    "v1": Case(file(plugin(more="interactiveMode: Never", version=V1))),
    "plugin-certificate": Case(file(plugin(PLUGIN_PAIR)), "me"),
    "plugin-both": Case(file(plugin(f'{PLUGIN_PAIR}, "token": "$READER"')), "me"),
    "plugin-empty-token": Case(file(plugin(f'{PLUGIN_PAIR}, "token": ""')), "me"),
    "plugin-half-a-pair": Case(file(plugin('"clientKeyData": $KEY_JSON')), refusal="clientKeyData"),
    "plugin-nothing": Case(file(plugin("")), refusal="neither a token nor"),
    "plugin-other-version": Case(file(plugin(printed=V1)), refusal="apiVersion"),
    "plugin-alpha": Case(file(plugin(version=f"{V1}alpha1")), refusal="apiVersion"),
    "plugin-needs-a-terminal": Case(
        file(plugin(more="interactiveMode: Always")), refusal="interactiveMode"
    ),
    "plugin-fails": Case(file(plugin(more='env: [{name: EXIT, value: "3"}]')), refusal="status 3"),
    "plugin-absent": Case(
        file(plugin(more="installHint: Ask Ann.").replace("./", "no-such-")), refusal="Ask Ann."
    ),
    "cluster-info": Case(file(plugin(more="provideClusterInfo: true"))),
    "cluster-extension": Case(
        file(plugin(more="provideClusterInfo: true"), f"{CLUSTER}, {EXTENSION}")
    ),
    # Outbound proxies
    "http-proxy": Case(file(cluster=f"{CLUSTER}, proxy-url: 'http://a:p%40ss@$HTTP'")),
    "https-proxy": Case(file(cluster=f"{CLUSTER}, proxy-url: 'https://$HTTPS'")),
    "socks": Case(file(cluster=f"{NOT_LOOPBACK}, proxy-url: 'socks5://a:p%40ss@$SOCKS5'")),
    "socks-resolves-names": Case(
        file(cluster=f"{CLUSTER}, proxy-url: 'socks5://$SOCKS5'").replace(
            "$SERVER", "https://localhost:$PORT"
        )
    ),
    "ftp-proxy": Case(file(cluster=f"{CLUSTER}, proxy-url: 'ftp://$HTTP'"), refusal="proxy-url"),
    "loopback-is-exempt": Case(file(), environment={"HTTPS_PROXY": "$HTTP"}),
    "proxy-url-first": Case(
        file(cluster=f"{NOT_LOOPBACK}, proxy-url: 'socks5://$SOCKS5'"),
        environment={"HTTPS_PROXY": "$HTTP", "NO_PROXY": "*"},
    ),
} | {
    name: Case(file(cluster=NOT_LOOPBACK), environment=environment)
    for name, environment in {
        "HTTPS_PROXY": {"HTTPS_PROXY": "$HTTP", "https_proxy": "socks5://$SOCKS5"},
        "https_proxy": {"https_proxy": "socks5h://$SOCKS5"},
        "HTTP_PROXY": {"HTTP_PROXY": "$HTTP", "ALL_PROXY": "$HTTP"},
        "NO_PROXY-range": {"HTTPS_PROXY": "$HTTP", "NO_PROXY": "a.test, 0.0.0.0/8"},
        "NO_PROXY-port": {"HTTPS_PROXY": "$HTTP", "no_proxy": "0.0.0.0:$PORT"},
        "NO_PROXY-other-port": {"HTTPS_PROXY": "$HTTP", "NO_PROXY": "0.0.0.0:1,0.0"},
    }.items()
}
