"""A real Phoenix, from the environment that `make test-platforms` builds."""

import os
import secrets
from pathlib import Path

import httpx

from tests.support.services.server import HOST, Server, free_port


def platform_python():
    """Has Phoenix and Langfuse's client, whose dependencies are not ours."""
    return Path(os.environ["SIDECAR_TEST_PLATFORMS"]).absolute() / "bin/python"


class Phoenix(Server):
    """It asks for `key`, and calls nothing outside."""

    def __init__(self):
        super().__init__()
        self.url, self.key = f"http://{self.address}", f"k1{secrets.token_hex(20)}"
        headers = {"Authorization": f"Bearer {self.key}"}
        self.api = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def prepare(self):
        pass

    def command(self):
        variables = {
            "HOST": HOST,
            "PORT": self.port,
            "GRPC_PORT": free_port(),
            "WORKING_DIR": self.folder,
            "ENABLE_AUTH": "true",
            "SECRET": f"s1{secrets.token_hex(20)}",
            "ADMIN_SECRET": self.key,
            "TELEMETRY_ENABLED": "false",
            "ALLOW_EXTERNAL_RESOURCES": "false",
            "ALLOWED_SANDBOX_PROVIDERS": "NONE",
            "DISABLE_AGENT_ASSISTANT": "true",
            "ENABLE_MCP_SERVER": "false",
        }
        settings = [f"PHOENIX_{name}={value}" for name, value in variables.items()]
        program = [platform_python(), "-m", "phoenix.server.main", "serve"]
        return ["env", "-i", f"HOME={self.folder}", "DO_NOT_TRACK=1", *settings, *program]

    def answers(self):
        try:
            return self.api.get("/v1/projects").is_success
        except httpx.TransportError:
            return False

    def close(self):
        self.api.close()
        super().close()
