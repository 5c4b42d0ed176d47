"""The whole configuration."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, SecretStr, ValidationInfo, field_validator
from pydantic_settings import NoDecode

from sidecar.config.access import TlsSettings, Token, TokenSettings
from sidecar.config.calibration import CalibrationSettings
from sidecar.config.database import with_password
from sidecar.config.flag import FlagSettings
from sidecar.config.history import HistorySettings
from sidecar.config.ingest import FeedbackSettings, IngestSettings, TopicSettings
from sidecar.config.judge import JudgeSettings
from sidecar.config.kafka import KafkaSecuritySettings
from sidecar.config.metrics import MetricsSettings
from sidecar.config.notify import NotifySettings, web_address
from sidecar.config.platforms import LangfuseSettings, PhoenixSettings, WriteBackSettings
from sidecar.config.privacy import PrivacySettings
from sidecar.config.resample import BackendSettings, ResampleSettings
from sidecar.config.review import ReviewSettings
from sidecar.config.section import Section
from sidecar.config.tools import ToolSettings

Role = Literal["ingest", "worker", "api"]


def split_address(address: str) -> tuple[str, int]:
    host, colon, port = address.rpartition(":")
    if not (colon and host and port.isdecimal() and int(port) < 2**16):
        raise ValueError(f"write HOST:PORT, such as 127.0.0.1:4318, not {address!r}")
    return host.strip("[]"), int(port)


def _address(address: str) -> str:
    if "@" in address:
        raise ValueError("write HOST:PORT, with no user or password")
    split_address(address)
    return address


def _comma_separated(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


Address = Annotated[str, AfterValidator(_address)]


class Settings(Section):
    listen: Address = "127.0.0.1:4318"
    """Where the API and the pages listen."""
    grpc_listen: Address | None = None
    """Where OTLP over gRPC is taken, usually port 4317. It needs the extra `grpc`."""
    metrics_listen: Address | None = None
    """A second port for metrics and probes alone, with no token."""
    public_url: Annotated[str, AfterValidator(web_address)] | None = None
    """Where people reach the pages, for links in notifications. By default, the listen address."""
    database_password: SecretStr | None = None
    """PostgreSQL's password, when `database` leaves it out."""
    database: SecretStr = SecretStr("sqlite:///sidecar.db")
    """`sqlite:///PATH` or `postgresql://...`."""
    kafka: Annotated[tuple[Address, ...], NoDecode, BeforeValidator(_comma_separated)] = ()
    """Bootstrap brokers. Without any, input comes over HTTP alone."""
    kafka_group: str = "sidecar"
    """The consumer group that replicas share."""
    roles: Annotated[tuple[Role, ...], NoDecode, BeforeValidator(_comma_separated)] = (
        "ingest",
        "worker",
        "api",
    )
    """What this process does."""
    token: Token | None = None
    """A token with every right. With any token set, every route but the probes needs one."""
    allow_no_token: bool = False
    """Lets a port be beyond loopback with no token, open to whoever reaches the port."""

    tokens: TokenSettings = TokenSettings()
    tls: TlsSettings = TlsSettings()
    kafka_security: KafkaSecuritySettings = KafkaSecuritySettings()
    topics: TopicSettings = TopicSettings()
    ingest: IngestSettings = IngestSettings()
    feedback: FeedbackSettings = FeedbackSettings()
    flag: FlagSettings = FlagSettings()
    calibration: CalibrationSettings = CalibrationSettings()
    resample: ResampleSettings = ResampleSettings()
    judge: JudgeSettings = JudgeSettings()
    notify: NotifySettings = NotifySettings()
    write_back: WriteBackSettings = WriteBackSettings()
    langfuse: LangfuseSettings = LangfuseSettings()
    phoenix: PhoenixSettings = PhoenixSettings()
    review: ReviewSettings = ReviewSettings()
    privacy: PrivacySettings = PrivacySettings()
    history: HistorySettings = HistorySettings()
    metrics: MetricsSettings = MetricsSettings()
    backends: tuple[BackendSettings, ...] = ()
    tools: dict[str, ToolSettings] = {}

    @field_validator("database")
    @classmethod
    def _with_password(cls, database: SecretStr, info: ValidationInfo) -> SecretStr:
        return with_password(database, info.data.get("database_password"))
