import json
import tomllib

import pytest
import yaml

from finer.node.settings import NodeSettings
from finer.tagger.settings import TaggerSettings
from tests.ops.kubernetes import ApiServer
from tests.ops.rendering import CHART, HUB, OPS, ROOT, SITE, chart, merged, needs

pytestmark = needs("helm")

GPU = {
    "learner": {"gpus": 1, "pod": {"runtimeClassName": "nvidia", "tolerations": [{"operator": "Exists"}]}},
    "tagger": {
        "gpus": 1,
        "tls": {"clientCaSecret": "callers", "allow": ["ward"]},
        "autoscaling": {"cpuPercent": 0, "queuedRequests": 8},
        "httpPort": 443,
        "rulesVolume": {"configMap": {"name": "rules"}},
        "surrogateKeySecret": "surrogates",
    },
    "releases": {"accessMode": "ReadWriteOnce"},
    "image": {"pullSecrets": ["registry"]},
    "listenHost": "[::]",
    "envSecret": "proxy",
}
PLAIN = {
    "tagger": {"insecure": True, "autoscaling": {"enabled": False}, "service": {"type": "Headless"}},
    "podSecurityContext": {"runAsUser": None, "runAsGroup": None, "fsGroup": None},
}


@needs("kube-apiserver", "etcd")
def test_a_real_api_server_admits_every_variant_under_the_restricted_level(tmp_path):
    with ApiServer(tmp_path) as server:
        server.start()
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        assert server.call("/apis/node.k8s.io/v1/runtimeclasses", runtime)[0] == 201
        releases = [("site", SITE, {}), ("site", SITE, {"maintenance": True}), ("gpu", SITE, GPU)]
        releases += [("plain", SITE, PLAIN), ("hub", HUB, {})]
        for namespace in {name for name, *_ in releases}:
            server.make_restricted_namespace(namespace)

        pods = [(name, pod) for name, *values in releases for pod in server.install(name, *values)]

        assert len(pods) == 9
        for namespace, pod in pods:
            status, answer = server.try_pod(namespace, pod)
            assert status == 201, answer
        status, answer = server.try_pod(namespace, merged(pod, {"spec": {"hostPID": True}}))
        assert (status, "violates PodSecurity" in answer) == (403, True)


@pytest.fixture(scope="module")
def default():
    return chart(SITE, {"monitoring": {"enabled": True, "labels": {"release": "stack"}}})


def pod(objects, part):
    return objects["Deployment", part]["spec"]["template"]


def test_a_tagger_gets_neither_notes_nor_keys_nor_a_way_out(default):
    spec = pod(default, "tagger")["spec"]
    mounts = {mount["name"]: mount.get("readOnly") for mount in spec["containers"][0]["volumeMounts"]}
    policy = default["NetworkPolicy", "tagger"]["spec"]

    assert mounts == {"releases": True, "tls": True, "tmp": None}
    assert spec["volumes"][0]["persistentVolumeClaim"] == {"claimName": "finer-releases"}
    assert (policy["policyTypes"], policy["egress"]) == (["Ingress", "Egress"], [])


def test_the_http_port_is_open_to_the_callers_alone_and_the_flags_name_what_is_mounted(default):
    objects = chart(SITE, GPU)
    (container,) = pod(objects, "tagger")["spec"]["containers"]
    flags = dict(flag.partition("=")[::2] for flag in container["args"])
    mounts = {mount["mountPath"] for mount in container["volumeMounts"] if mount.get("readOnly")}
    callers = objects["NetworkPolicy", "tagger"]["spec"]["ingress"][-1]

    assert {flags[name].rpartition("/")[0] for name in ("--rules", "--surrogate-key")} <= mounts
    assert {"name": "http", "containerPort": int(flags["--http-listen"][-4:])} in container["ports"]
    assert {"name": "http", "port": 443, "targetPort": "http"} in objects["Service", "tagger"]["spec"][
        "ports"
    ]
    assert (callers["ports"], len(callers["from"])) == ([{"port": "api"}, {"port": "http"}], 1)
    assert len(default["Service", "tagger"]["spec"]["ports"]) == 1


def test_every_selector_picks_the_pods_of_its_own_part(default):
    selectors = [
        (part, default[kind, part]["spec"][key])
        for kind, key in (
            ("Service", "selector"),
            ("PodDisruptionBudget", "selector"),
            ("NetworkPolicy", "podSelector"),
        )
        for part in ("learner", "tagger")
        if (kind, part) in default
    ]

    assert len(selectors) == 4
    for part, selector in selectors:
        assert selector.get("matchLabels", selector) == pod(default, part)["metadata"]["labels"]
    target = default["HorizontalPodAutoscaler", "tagger"]["spec"]["scaleTargetRef"]
    assert target["name"] == default["Deployment", "tagger"]["metadata"]["name"]
    assert (
        "replicas" not in default["Deployment", "tagger"]["spec"]
    )  # or an upgrade would undo the autoscaler


def test_uninstalling_keeps_the_volumes(default):
    claims = [default["PersistentVolumeClaim", part] for part in ("learner", "releases")]

    assert [claim["metadata"]["annotations"] for claim in claims] == [{"helm.sh/resource-policy": "keep"}] * 2


def test_the_chart_ships_the_projects_rules_dashboard_and_version(default):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    rules = default["PrometheusRule", "monitoring"]
    assert rules["spec"] == yaml.safe_load((OPS / "prometheus/alerts.yml").read_text())
    assert rules["metadata"]["labels"]["release"] == "stack"
    assert (
        default["ConfigMap", "monitoring"]["data"]["finer.json"]
        == (OPS / "grafana/dashboard.json").read_text()
    )
    assert pod(default, "tagger")["spec"]["containers"][0]["image"] == f"finer:{project['version']}-node-cpu"


def test_an_empty_list_of_peers_admits_nobody_and_a_proxy_takes_the_aggregators_place():
    values = {"tagger": {"callers": []}, "networkPolicy": {"scrapers": []}}

    objects = chart(SITE, values, {"learner": {"settings": {"proxy": "http://proxy:3128/"}}})

    assert objects["NetworkPolicy", "tagger"]["spec"]["ingress"] == []
    egress = objects["NetworkPolicy", "learner"]["spec"]["egress"]
    assert {port["port"] for rule in egress for port in rule["ports"]} == {53, 3128}


@pytest.mark.parametrize(
    ("learner", "tagger", "gate"),
    [(1, 1, ("cuda", "auto")), (1, 0, ("cpu", "auto")), (0, 1, ("cpu", "fp32"))],
)
def test_a_gpu_is_requested_and_the_gate_runs_as_near_to_the_taggers_as_it_can(learner, tagger, gate):
    own = {"policy": {"dp": {"epsilon": 8, "delta": 1e-7}}, "learner": {"hours": ["Mon-Fri 19:00-07:00"]}}

    objects = chart(SITE, {"learner": {"gpus": learner, "settings": own}, "tagger": {"gpus": tagger}})

    for part, gpus in (("learner", learner), ("tagger", tagger)):
        (container,) = pod(objects, part)["spec"]["containers"]
        assert container["resources"]["limits"].get("nvidia.com/gpu", 0) == gpus
        assert container["image"].endswith("gpu" if gpus else "cpu")
    settings = NodeSettings(**tomllib.loads(objects["ConfigMap", "learner"]["data"]["settings.toml"]))
    assert (settings.tagger.device, settings.tagger.precision) == gate
    assert (settings.policy.dp.epsilon, settings.policy.dp.delta) == (8, 1e-7)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"learner": {"name": ""}}, "Set learner.name"),
        ({"taggers": {}}, "taggers"),
        ({"tagger": {"settings": {"max_stream": 8}}}, "max_stream"),
        ({"tagger": {"insecure": True, "tls": {"allow": ["ward"]}}}, "would admit every caller"),
        ({"welcome": "a file"}, "needs stewardFingerprint"),
        ({"aggregator": HUB["aggregator"]}, "One release is one member"),
    ],
)
def test_values_that_would_not_do_what_they_seem_to_are_refused(values, message):
    with pytest.raises(AssertionError, match=message):
        chart(SITE, values)


def test_the_schema_takes_every_number_that_a_tagger_has():
    schema = json.loads((CHART / "values.schema.json").read_text())

    listed = schema["properties"]["tagger"]["properties"]["settings"]["propertyNames"]["enum"]

    fields = TaggerSettings.model_fields
    assert set(listed) == {name for name, field in fields.items() if field.annotation in (int, float)}
