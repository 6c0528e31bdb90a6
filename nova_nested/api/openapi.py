"""The OpenAPI document, made from the routes and their schemas."""

import re
from types import NoneType
from typing import Any

import msgspec

from nova_nested.api import errors, routes
from nova_nested.api.schemas import version
from nova_nested.api.schemas.declared import Selection
from nova_nested.api.schemas.metrics import Exposition

_REFERENCE = "#/components/schemas/{name}"


def document() -> dict[str, Any]:
    kinds: list[Any] = [errors.Errors]
    for route in routes.ROUTES:
        kinds += [route.types[part] for part in ("query", "body", "return") if part in route.types]
    kinds = [each for each in kinds if each is not Exposition]
    _, schemas = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    paths: dict[str, dict[str, Any]] = {}
    for route in routes.ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    token = {"type": "apiKey", "in": "header", "name": "X-Auth-Token"}
    return {
        "openapi": "3.1.0",
        "info": {"title": errors.SERVICE_TYPE, "version": version.MICROVERSIONS[-1]},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"keystone": token}},
        "security": [{"keystone": []}],
    }


def _operation(route: routes.Route, schemas: dict[str, Any]) -> dict[str, Any]:
    parameters = [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": msgspec.json.schema(route.types[name]),
        }
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    if query := route.types.get("query"):
        for name, schema in schemas[query.__name__]["properties"].items():
            # A query has no null: an absent parameter stands for it.
            parameters.append({"name": name, "in": "query", "schema": _not_null(schema)})
    answer = route.types["return"]
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": parameters,
        "responses": {
            str(route.status): {
                "description": "Success.",
                **({} if answer is NoneType else _content(answer)),
            },
            "default": {"description": "An error.", **_content(errors.Errors)},
        },
    }
    if route.since != version.MICROVERSIONS[0]:
        operation["description"] = f"From microversion {route.since}."
    if body := route.types.get("body"):
        operation["requestBody"] = {"required": True, **_content(body)}
    return operation


def _not_null(schema: dict[str, Any]) -> Any:
    return next(each for each in schema.get("anyOf", [schema]) if each != {"type": "null"})


def _content(kind: Any) -> dict[str, Any]:
    if kind is Exposition:
        return {"content": {"text/plain": {"schema": {"type": "string"}}}}
    if kind == Selection:
        fields = {"type": "object", "description": "the fields that were asked for"}
        return {"content": {"application/json": {"schema": fields}}}
    schema = {"$ref": _REFERENCE.format(name=kind.__name__)}
    return {"content": {"application/json": {"schema": schema}}}
