"""Whether a caller may read a collection. This comes before any feed, probe or byte."""

from dataclasses import dataclass

from proxy.auth.identity import User
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.reasons import Reason
from proxy.routes.call import Call


@dataclass(frozen=True, slots=True)
class Access:
    user: User | None
    left_to_api_server: Reason | None = None
    """Why the proxy could not judge the request, which must then not be served from the cache."""

    @property
    def user_name(self) -> str:
        return self.user.name if self.user else ""

    @property
    def authorized(self) -> bool:
        return self.left_to_api_server is None


async def authorize(call: Call, reviewer: Reviewer) -> Access:
    """Raise if the caller is refused."""
    websocket = "Upgrade" in call.http.headers
    if websocket and call.caller.anonymous:
        # Its token may be in a subprotocol, which only the API server reads.
        return Access(None, Reason.WEBSOCKET)
    user = call.caller.certified
    try:
        user = call.outcome.user = await reviewer.authenticate(call.caller)
        if websocket or call.caller.impersonating:
            return Access(user, Reason.WEBSOCKET if websocket else Reason.IMPERSONATION)
        if user.through_gateway:
            return Access(user, Reason.UNKNOWN_TOKEN)
        await reviewer.authorize(user, call.info)
    except CannotReview as problem:
        return Access(user, problem.reason)
    return Access(user)
