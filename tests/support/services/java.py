"""Java and Maven, which run and fetch the Kafka broker."""

import os
import re
import ssl
import struct
import subprocess
import tempfile
from pathlib import Path

from tests.support.services.cache import fetch
from tests.support.services.programs import Program

COPY_DEPENDENCIES = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"


def _properties(java):
    command = [java, "-XshowSettings:properties", "-version"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    return dict(re.findall(r"^ +(\S+) = (.*)$", listing, re.MULTILINE))


def _runs_kafka(java):
    return float(_properties(java).get("java.specification.version", 0)) >= 17


JAVA = Program(
    "SIDECAR_TEST_JAVA", ("java",), "default-jre-headless", "usr/lib/jvm/*/bin/java", _runs_kafka
)
MAVEN = Program("SIDECAR_TEST_MVN", ("mvn",), "maven", "usr/share/maven/bin/mvn")


def copy_dependencies(pom, folder):
    """Put the jars that `pom` needs at run time into `folder`."""
    home = Path(_properties(JAVA.find())["java.home"])
    command = [MAVEN.find(), "--batch-mode", "--quiet", "--strict-checksums", "--file", pom]
    command += [COPY_DEPENDENCIES, "-DincludeScope=runtime", f"-DoutputDirectory={folder}"]
    with tempfile.NamedTemporaryFile() as store:
        # Debian builds Java's trust store on installation, so an unpacked Java has none.
        if not (home / "lib/security/cacerts").exists():
            Path(store.name).write_bytes(_machine_trust_store())
            command.append(f"-Djavax.net.ssl.trustStore={store.name}")
        fetch(*command, env=os.environ | {"JAVA_HOME": str(home)})


def _machine_trust_store():
    """The authorities that this machine trusts, as a JKS file with no password."""
    certificates = ssl.create_default_context().get_ca_certs(binary_form=True)
    store = struct.pack(">III", 0xFEEDFEED, 2, len(certificates))
    for number, certificate in enumerate(certificates):
        # Entry type (a trusted certificate), alias, date, format and length.
        store += struct.pack(">IH4sQH5sI", 2, 4, b"%04d" % number, 0, 5, b"X.509", len(certificate))
        store += certificate
    return store
