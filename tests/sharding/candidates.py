"""Leader election, spoken by hand."""


class Candidate:
    def __init__(self, client, leases, seconds=600, lease="leader"):
        self.client, self.leases, self.seconds, self.lease = client, leases, seconds, lease

    async def claim(self, holder="me"):
        """Do what client-go does once it believes that the Lease is free, or its own."""
        spec = {"holderIdentity": holder, "leaseDurationSeconds": self.seconds}
        found = await self.client.ask(f"{self.leases.path}/{self.lease}")
        if found.status == 404:
            body = {"metadata": {"name": self.lease}, "spec": spec}
            return await self.client.ask(self.leases.path, method="POST", body=body)
        path = f"{self.leases.path}/{found.body['metadata']['name']}"
        return await self.client.ask(path, method="PUT", body=found.body | {"spec": spec})

    async def leads(self):
        reply = await self.claim()
        assert reply.status in (200, 201, 409), reply.body
        return reply.status != 409


async def holders(leases):
    return {
        each["metadata"]["name"]: each["spec"]["holderIdentity"] for each in await leases.items()
    }
