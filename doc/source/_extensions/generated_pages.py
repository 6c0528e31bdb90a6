"""The directive that writes the API's reference from the code."""

from collections.abc import Iterator
from typing import Any

from sphinx.util.docutils import SphinxDirective

from nova_nested.api import openapi


class ApiReference(SphinxDirective):
    def run(self) -> Any:
        return self.parse_text_to_nodes("\n".join(_api()), allow_section_headings=True)


def _api() -> Iterator[str]:
    document = openapi.document()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"**`{method.upper()} {path}`**\n\n{operation['summary']}"
            yield f"{operation.get('description', '')}\n"
            if query := [p["name"] for p in operation["parameters"] if p["in"] == "query"]:
                yield f"- Query: {', '.join(f'`{name}`' for name in query)}"
            status, answer = next(iter(operation["responses"].items()))
            for label, part in (("Body", operation.get("requestBody", {})), (status, answer)):
                if "content" in part:
                    (media,) = part["content"].values()
                    yield f"- {label}: {_type(media['schema'])}"
                elif part:
                    yield f"- {label}: no body"
            yield ""
    for name, schema in sorted(document["components"]["schemas"].items()):
        if "properties" in schema and not name.endswith("Query"):
            yield f"**{name}**\n\n| Field | Type | Required |\n|---|---|---|"
            for field, kind in schema["properties"].items():
                yield f"| `{field}` | {_type(kind)} | {'yes' * (field in schema['required'])} |"
            yield ""


def _type(schema: dict[str, Any]) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(map(_type, schema["anyOf"]))
    if "items" in schema:
        return f"list of {_type(schema['items'])}"
    return str(schema.get("description") or ", ".join(schema.get("enum", ())) or schema["type"])


def setup(application: Any) -> None:
    application.add_directive("api-reference", ApiReference)
