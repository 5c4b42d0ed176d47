"""nginx, ending TLS and passing requests to each of some sidecars in turn."""

import socket

from tests.support.services.certificates import Certificates
from tests.support.services.programs import Program
from tests.support.services.server import HOST, Server

NGINX = Program("SIDECAR_TEST_NGINX", ("nginx",), "nginx", "usr/sbin/nginx")

_CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    {temporary}
    upstream replicas {{ {servers} }}
    server {{
        listen {address} ssl;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        location / {{
            proxy_pass http://replicas;
            proxy_buffering off;
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-Proto https;
        }}
    }}
}}
"""


class HttpsProxy(Server):
    def __init__(self, replica_urls):
        super().__init__()
        self.url = f"https://{self.address}"
        self._replicas = [url.removeprefix("http://") for url in replica_urls]

    def prepare(self):
        certificate, key = Certificates(self.folder).issue("proxy")
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        configuration = _CONFIGURATION.format(
            temporary=" ".join(f"{kind}_temp_path {self.folder};" for kind in kinds),
            servers=" ".join(f"server {each};" for each in self._replicas),
            address=self.address,
            certificate=certificate,
            key=key,
        )
        (self.folder / "nginx.conf").write_text(configuration)

    def command(self):
        return [NGINX.find(), "-p", self.folder, "-c", "nginx.conf", "-e", "stderr"]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
