"""Turning a request's body and query into typed values, or into a helpful error."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import webob

from nova_nested.api import errors

MAX_BODY_BYTES = 64 * 1024


def read_body(
    request: webob.Request,
    kind: Any,
    trim: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Any:
    """Decode the body. `trim` first takes out fields that are to be ignored."""
    if request.content_type != "application/json":
        raise errors.ApiError(415, "media_type", "Send the body as application/json.")
    content = request.body_file.read(MAX_BODY_BYTES + 1)
    if len(content) > MAX_BODY_BYTES:
        raise errors.ApiError(413, "too_large", f"Send a body of at most {MAX_BODY_BYTES} bytes.")
    try:
        text = content.decode("utf-8-sig")
        if trim is None:
            return msgspec.json.decode(text, type=kind)
        return msgspec.convert(trim(msgspec.json.decode(text, type=dict[str, Any])), kind)
    except msgspec.ValidationError as error:
        raise _invalid(error, kind) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise errors.ApiError(400, "invalid_input", f"Send JSON in UTF-8: {error}.") from None


def read_query(request: webob.Request, kind: Any) -> Any:
    try:
        # msgspec would read "null" as an absent number.
        given = {
            name: each if each != "null" or name != "limit" else ""
            for name, each in request.GET.mixed().items()
        }
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(error, kind) from None
    except UnicodeDecodeError:
        raise errors.ApiError(400, "invalid_input", "Encode the query in UTF-8.") from None


def check_segment(name: str, value: str, kind: Any) -> None:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        rule = msgspec.json.schema(kind)["description"]
        raise errors.ApiError(404, "no_route", f"No such {name}. It must be {rule}.") from None


def _invalid(error: msgspec.ValidationError, kind: Any) -> errors.ApiError:
    _, definitions = msgspec.json.schema_components([kind])
    fields = definitions[kind.__name__]["properties"]
    detail = f"{error}. The fields are {', '.join(fields)}."
    if (place := re.search(r" - at `\$\.(\w+)`$", str(error))) and place[1] in fields:
        field = fields[place[1]]
        choices = [field, *field.get("anyOf", [])]
        rule = next((each["description"] for each in choices if "description" in each), None)
        detail = f"Invalid {place[1]}. It must be {rule}." if rule else f"{error}."
    return errors.ApiError(400, "invalid_input", detail)
