import pytest

from nova_nested.client import declaration

TEXT = "zones:\n  - name: '007'\n    description: Café\n  - name: no\n    pools:\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_is_read_however_it_was_saved(encoding, line_end):
    zones = declaration.read(TEXT.replace("\n", line_end).encode(encoding))

    assert [(each.line, each.fields) for each in zones] == [
        (2, {"name": "007", "description": "Café"}),
        (4, {"name": "no", "pools": []}),
    ]


def test_keys_and_enumerated_words_are_read_in_any_case():
    pool = "{name: p, flavor: F, image: I, network: N, attachment: Address-Pair, heal: TRUE}"

    (zone,) = declaration.read(f"Zones:\n- name: a\n  Packing: Pack\n  pools: [{pool}]".encode())

    fields = zone.fields["pools"][0].fields
    assert (zone.fields["packing"], fields["attachment"]) == ("pack", "address-pair")
    assert (fields["flavor"], fields["heal"]) == ("F", True)


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "line 1: the file is empty"),
        (b"zones:\n\t- name: a", "line 2: found character"),
        (b"zones:\n- name: a\n  pakcing: pack", "line 3: pakcing is not one of name,"),
        (b"zones:\n- name: a\n- name: a", "line 3: a is in zones twice"),
        (b"zones:\n- name: a\n  name: b", "line 3: name is given twice"),
        (b"zones:\n- name: a\n  pools:\n  - name: p", "line 4: an item of pools needs flavor and"),
        (
            b"zones:\n- name: a\n  members: [{project: p, max_vcpus: lots}]",
            "line 3: max_vcpus must be a whole",
        ),
        (b"zones:\n- name: a\n  description: Caf\xe9", "line 3: this is not text"),
        (b"zones: &a [*a]", "line 1: an item of zones must have fields"),
        (b"[" * 5000, "nested too deeply"),
    ],
    ids=range(10),
)
def test_a_mistake_is_named_with_its_line(content, says):
    with pytest.raises(declaration.Mistake, match=says):
        declaration.read(content)
