"""A feed's states and its response to each failure, with no socket and no sleep."""

from functools import reduce
from http import HTTPStatus

import pytest

from proxy.feeds.states import REFUSAL_PATIENCE, Failures, State, Step, after
from proxy.kube.status import ApiError
from proxy.reasons import Reason

TO_CURRENT = [Step.PAGE_READ, Step.LOADED, Step.WATCH_OPENED, Step.CAUGHT_UP]


def walk(steps, start=State.LOADING):
    return reduce(after, steps, start)


def respond(failures, code, state=State.CURRENT, *, now=0, has_objects=True, **details):
    error = ApiError(code, "", "", details)
    return failures.respond(error, state, has_objects=has_objects, now=now)


@pytest.mark.parametrize("left_out", TO_CURRENT[1:])
def test_a_feed_is_current_only_once_it_has_loaded_watched_and_caught_up(left_out):
    assert walk(TO_CURRENT) is State.CURRENT
    assert walk(step for step in TO_CURRENT if step is not left_out) is not State.CURRENT


@pytest.mark.parametrize("failure", [Step.FAILED, Step.KEEPS_FAILING])
def test_a_broken_watch_keeps_the_cache_and_must_catch_up_again(failure):
    broken = after(State.CURRENT, failure)
    assert broken.is_loaded
    assert walk([Step.CAUGHT_UP], broken) is broken
    assert walk([Step.WATCH_OPENED], broken) is State.CATCHING_UP


@pytest.mark.parametrize("state", [each for each in State if each.is_loaded])
def test_after_a_loss_of_history_nothing_but_a_load_helps(state):
    steps = [Step.HISTORY_LOST, Step.WATCH_OPENED, Step.CAUGHT_UP]
    assert walk(steps, state) is State.LOADING


@pytest.mark.parametrize("state", State)
def test_any_open_state_can_recover_and_closing_is_final(state):
    assert walk(TO_CURRENT, state) is (State.CLOSED if state is State.CLOSED else State.CURRENT)
    assert walk([Step.CLOSED, *Step], state) is State.CLOSED


@pytest.mark.parametrize("code", [int(each) for each in HTTPStatus if each >= 300])
def test_no_status_becomes_a_refusal_that_a_client_would_not_retry(code):
    failures = Failures()
    responses = [respond(failures, code, now=second) for second in range(60)]
    assert not any(response.reason.lasting for response in responses)
    assert responses[-1].step is not Step.FAILED, "requests do not wait for ever"
    assert responses[-1].step is Step.CLOSED or responses[-1].delay > 0, "nor does it spin"


@pytest.mark.parametrize(
    ("code", "reason"), [(401, "feed_failing"), (403, "forbidden"), (500, "feed_failing")]
)
def test_a_spell_of_refusals_is_ridden_out_and_a_lasting_one_frees_the_watchers(code, reason):
    failures = Failures()
    spell = [respond(failures, code, now=second) for second in range(REFUSAL_PATIENCE)]
    assert [each.step for each in spell[:2]] == [Step.FAILED, Step.KEEPS_FAILING]
    assert all(each.step is not Step.CLOSED and each.delay <= 1 for each in spell)
    last = respond(failures, code, now=REFUSAL_PATIENCE + 1)
    assert (last.step, last.reason) == (Step.CLOSED, reason)


@pytest.mark.parametrize("code", [429, 502, 503, 504])
def test_watchers_stay_however_long_the_api_server_is_away(code):
    failures = Failures()
    steps = {respond(failures, code, now=hour * 3600).step for hour in range(9)}
    assert steps == {Step.FAILED, Step.KEEPS_FAILING}


def test_a_feed_that_may_not_even_start_closes_at_once():
    response = respond(Failures(), 403, State.LOADING, has_objects=False)
    assert (response.step, response.reason) == (Step.CLOSED, Reason.FORBIDDEN)


def test_throttling_between_pages_never_adds_up():
    failures = Failures()
    for _ in range(100):
        response = respond(failures, 429, State.LOADING, retryAfterSeconds=2)
        assert (response.step, response.delay) == (Step.FAILED, 2)
        failures.page_read()


def test_loads_that_each_end_in_410_back_off():
    failures = Failures()
    for _ in range(10):
        failures.page_read()
        response = respond(failures, 410)
    assert (response.step, response.delay >= 2) == (Step.HISTORY_LOST, True)
    failures.watch_worked()
    assert respond(failures, 410).delay == 0
