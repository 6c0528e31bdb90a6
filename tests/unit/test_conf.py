import pytest

from nova_nested.common import conf as options


@pytest.mark.parametrize(
    ("name", "value"), [("token_lifetime", "0"), ("project_gateway_urls", "p:http://a.example")]
)
def test_a_wrong_value_is_named_at_the_start(tmp_path, name, value):
    (tmp_path / "wrong.conf").write_text(f"[join]\n{name} = {value}\n")

    with pytest.raises(SystemExit, match=name):
        options.parse(options.new(), ["--config-file", str(tmp_path / "wrong.conf")])
