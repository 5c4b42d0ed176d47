"""The password in the database's URL."""

import re
from urllib.parse import quote, unquote

from pydantic import SecretStr

_PASSWORD = re.compile(r"://[^:/]*:([^@]*)@|[?&](?:ssl)?password=([^&]*)")
# The URL's parser would take the rest of the password for a host, which errors then show.
_RAW_AT_SIGN = re.compile(r"://[^:/]*:[^@]*@[^@?]*@")


def with_password(database: SecretStr, password: SecretStr | None) -> SecretStr:
    url = database.get_secret_value().strip()
    if not url.startswith("postgres"):
        return SecretStr(url)
    if _RAW_AT_SIGN.search(url):
        raise ValueError("write an @ in the password as %40, or use `database_password`")
    if password:
        if passwords_in(url.replace("sslpassword=", "")):
            raise ValueError("it holds a password, and `database_password` is set too")
        url += f"{'&' if '?' in url else '?'}password={quote(password.get_secret_value(), '')}"
    return SecretStr(url)


def passwords_in(url: str) -> set[str]:
    """As written, and as meant."""
    written = {first or second for first, second in _PASSWORD.findall(url)} - {""}
    return written | {unquote(password) for password in written}
