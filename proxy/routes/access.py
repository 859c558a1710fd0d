"""Whether a caller may read a collection. This comes before any feed, probe or byte."""

from dataclasses import dataclass

from proxy.auth.identity import User
from proxy.auth.reviews import CannotReview, Reviewer
from proxy.reasons import Reason
from proxy.routes.call import Call
from proxy.routes.websocket import is_websocket_watch


@dataclass(frozen=True, slots=True)
class Access:
    user: User | None
    left_to_api_server: Reason | None = None
    """Why the proxy could not judge the request, which must then not be served from the cache."""

    @property
    def user_name(self) -> str:
        return self.user.name if self.user else ""

    @property
    def tenant(self) -> str:
        return self.user.tenant if self.user else ""

    @property
    def authorized(self) -> bool:
        return self.left_to_api_server is None


async def authorize(call: Call, reviewer: Reviewer) -> Access:
    """Raise if the caller is refused."""
    user = call.caller.certified
    try:
        user = call.outcome.user = await reviewer.authenticate(call.caller)
        if "Upgrade" in call.http.headers and not is_websocket_watch(call):
            return Access(user, Reason.WEBSOCKET)
        if call.caller.impersonating:
            return Access(user, Reason.IMPERSONATION)
        if user.through_gateway:
            return Access(user, Reason.UNKNOWN_TOKEN)
        await reviewer.authorize(user, call.info)
    except CannotReview as problem:
        return Access(user, problem.reason)
    return Access(user)
