"""Looks up and adds many rows in one statement, with little work for each row."""

from collections.abc import Collection, Mapping, Sequence
from operator import itemgetter
from typing import Any

import msgspec
from sqlalchemy import (
    Boolean,
    ColumnElement,
    Connection,
    Dialect,
    Integer,
    Table,
    Text,
    TypeDecorator,
    bindparam,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement


def in_list(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    """Like `IN`, for any number of texts or integers, given to `execute` as that one parameter."""
    return _Among(column, bindparam(parameter, type_=_Texts())).as_comparison(1, 2)


def append(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Insert rows that all have the same columns. Columns get no default from Python."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(table.insert(), rows)
        return
    names = list(rows[0])
    quoted = ", ".join(map(connection.dialect.identifier_preparer.quote, names))
    driver: Any = connection.connection.driver_connection
    if not connection.in_transaction():
        connection.begin()  # Or its `commit` would do nothing.
    with (
        driver.cursor() as cursor,
        cursor.copy(f"COPY {table.name} ({quoted}) FROM STDIN (FORMAT binary)") as copy,
    ):
        copy.set_types([table.c[name].type.compile(connection.dialect).lower() for name in names])
        for values in map(itemgetter(*names), rows):
            copy.write_row(values if len(names) > 1 else (values,))


def append_missing(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Like `append`, but leaves out rows whose key is there. The values must fit into JSON."""
    if not rows:
        return
    if connection.dialect.name == "sqlite":
        connection.execute(table.insert().prefix_with("OR IGNORE"), rows)
        return
    given = f"json_populate_recordset(CAST(NULL AS {table.name}), CAST(:rows AS json))"
    statement = text(f"INSERT INTO {table.name} SELECT * FROM {given} ON CONFLICT DO NOTHING")
    connection.execute(statement, {"rows": msgspec.json.encode(rows).decode()})


class _Texts(TypeDecorator[Collection[str]]):
    """A JSON list. A parameter for each text would cost more than finding its row does."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Collection[str] | None, dialect: Dialect) -> str:
        return msgspec.json.encode(list(value or ())).decode()


class _Among(FunctionElement[bool]):
    type = Boolean()
    inherit_cache = True


@compiles(_Among)
def _among_in_postgres(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, texts = (compiler.process(each, **options) for each in element.clauses)
    kind = "bigint" if isinstance(next(iter(element.clauses)).type, Integer) else "text"
    values = f"CAST(json_array_elements_text(CAST({texts} AS json)) AS {kind})"
    return f"{column} = ANY(ARRAY(SELECT {values}))"


@compiles(_Among, "sqlite")
def _among_in_sqlite(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, texts = (compiler.process(each, **options) for each in element.clauses)
    return f"{column} IN (SELECT value FROM json_each({texts}))"
