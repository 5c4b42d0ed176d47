"""Mends invalid UTF-8 in a protobuf message: one bad byte would otherwise cost the whole batch."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from sidecar.parsing.json_values import clean_text

_Field = descriptor_pb2.FieldDescriptorProto


def mend_text(data: bytes, kind: type[Message]) -> bytes:
    """The same message, with U+FFFD for what is not UTF-8 in its strings."""
    message = _with_bytes_for_strings(kind.DESCRIPTOR).FromString(data)
    _mend(message, kind.DESCRIPTOR)
    return message.SerializeToString()


@cache
def _with_bytes_for_strings(strict: Any) -> type[Message]:
    pool = descriptor_pool.DescriptorPool()
    _add_file(pool, strict.file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(strict.full_name))


def _add_file(pool: Any, file: Any) -> None:
    for dependency in file.dependencies:
        _add_file(pool, dependency)
    copy = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    pending = list(copy.message_type)
    while pending:
        message = pending.pop()
        pending.extend(message.nested_type)
        for field in message.field:
            if field.type == _Field.TYPE_STRING:
                field.type = _Field.TYPE_BYTES
    pool.Add(copy)


def _mend(message: Message, strict: Any) -> None:
    for field, value in message.ListFields():
        original = strict.fields_by_number[field.number]
        if original.type == _Field.TYPE_MESSAGE:
            for child in [value] if isinstance(value, Message) else value:
                _mend(child, original.message_type)
        elif original.type == _Field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, _decode(value).encode())


def _decode(value: bytes) -> str:
    try:
        return clean_text(value.decode(errors="surrogatepass"))
    except UnicodeDecodeError:
        return value.decode(errors="replace")
