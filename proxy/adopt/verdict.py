"""Deciding whether to shard a workload, from the evidence, the catalog and the user's word."""

import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from proxy.adopt.catalog import Tested, load_catalog
from proxy.adopt.checks import Finding
from proxy.adopt.edits import annotation
from proxy.adopt.survey import Survey
from proxy.adopt.workload import ACCEPTED_ANNOTATION, view_of
from proxy.kube.status import SetupError
from proxy.refusals import Reason

SHARDABLE_ANNOTATION = "shardwatch.io/shardable"
"""By giving it the value `by-namespace`, an author vouches for their own operator."""

_BY_NAMESPACE = "by-namespace"
_MOST_SUBJECTS = 3
_WIDTH = 100
_QUESTIONS = (
    "Does it delete or overwrite anything outside the cluster, such as DNS records or cloud "
    "resources, that it does not find in its list of objects?",
    "Does it build one result, such as a config, a count or a limit, from several namespaces?",
    "Does its work on an object use objects in another namespace, other than its own?",
    "Does its leader make something that must exist only once, such as a key or a CA?",
)


@dataclass(frozen=True, slots=True)
class Verdict:
    accepted: list[Reason]
    """The reasons to refuse that apply, and that the user has accepted."""
    remarks: list[tuple[str, str]]
    """A topic and a text for each thing that the user should know about the decision."""


def recognise(found: Survey) -> Tested | None:
    """Return the workload's entry in the catalog, or raise SetupError if it is known to break."""
    if not (entry := load_catalog().find_wrong(found.own_types)):
        return load_catalog().find_tested(found.own_types)
    basis = "seen in a run of" if entry.basis == "run" else "not run, but read in the source of"
    lines = [
        f"{found.workload} is not safe to shard. Nothing was changed.",
        "",
        wrapped(f"It reconciles {', '.join(sorted(entry.types))}, so it is {entry.name}.", "  "),
        wrapped(entry.harm, "  "),
        wrapped(f"That was {basis} version {entry.version}. No --accept overrides it.", "  "),
    ]
    if view_of(found.manifest):
        lines += ["", f"It is sharded now. Run: shardwatch disable {found.workload.arguments}"]
    raise SetupError("\n".join(lines))


def judge(
    found: Survey, entry: Tested | None, evidence: list[Finding], accepted: Collection[Reason]
) -> Verdict:
    """Raise SetupError if some reason to refuse is neither explained nor accepted."""
    remarks = []
    if entry:
        remarks.append(("Known as", f"{entry.name}, which was tested at version {entry.version}"))
    elif _authors_word(found) == _BY_NAMESPACE:
        remarks.append(("Shardable", f"{_BY_NAMESPACE}, says its annotation"))
    else:
        evidence = [*evidence, *_untested(found)]

    unexplained: dict[Reason, list[Finding]] = defaultdict(list)
    for each in evidence:
        if because := entry and entry.explanation(each.reason, each.subject):
            remarks.append(("Harmless", f"{each.reason}: {because}"))
        else:
            unexplained[each.reason].append(each)

    accepted = {*accepted, *_accepted_earlier(found)}
    if standing := {r: findings for r, findings in unexplained.items() if r not in accepted}:
        raise SetupError(_refusal_text(found, standing))
    for reason, findings in unexplained.items():
        shown = findings[:1] if reason == Reason.UNTESTED else findings  # Not the questions.
        remarks.append(("Accepted", f"{reason}: {' '.join(_sentences(shown))}"))
    return Verdict(list(unexplained), list(dict.fromkeys(remarks)))


def wrapped(text: str, lead: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_on_hyphens=False,
        break_long_words=False,
    )


def _authors_word(found: Survey) -> str:
    """Many charts let their users annotate only the Pod template."""
    template = found.manifest["spec"]["template"]
    return annotation(found.manifest, SHARDABLE_ANNOTATION) or annotation(
        template, SHARDABLE_ANNOTATION
    )


def _untested(found: Survey) -> list[Finding]:
    sentences = ["It is not among the operators that were tested as members.", *_QUESTIONS]
    findings = [Finding(Reason.UNTESTED, sentence) for sentence in sentences]
    if value := _authors_word(found):
        mistake = f"Its annotation {SHARDABLE_ANNOTATION} is {{}}, and not {_BY_NAMESPACE}."
        findings.insert(1, Finding(Reason.UNTESTED, mistake, repr(value)))
    return findings


def _accepted_earlier(found: Survey) -> list[Reason]:
    """Whoever sharded the workload has already chosen to run it untested."""
    if not view_of(found.manifest):
        return []
    recorded = annotation(found.manifest, ACCEPTED_ANNOTATION).split(",")
    return [Reason.UNTESTED, *(reason for reason in Reason if reason in recorded)]


def _sentences(findings: list[Finding]) -> Iterator[str]:
    for sentence in dict.fromkeys(each.sentence for each in findings):
        subjects = [each.subject for each in findings if each.sentence == sentence]
        more = len(subjects) - _MOST_SUBJECTS
        listed = ", ".join(subjects[:_MOST_SUBJECTS]) + (f" and {more} more" if more > 0 else "")
        yield sentence.replace("{}", listed)


def _refusal_text(found: Survey, standing: dict[Reason, list[Finding]]) -> str:
    lines = [f"{found.workload} is not known to be safe to shard. Nothing was changed."]
    for reason, findings in standing.items():
        lines += ["", f"  {reason}"]
        lines += (wrapped(sentence, "    - ") for sentence in _sentences(findings))
        lines.append(wrapped(reason.harm, "    "))
    flags = " ".join(f"--accept {reason}" for reason in standing)
    return "\n".join([*lines, "", f"If you know that it does no harm here, add {flags}"])
