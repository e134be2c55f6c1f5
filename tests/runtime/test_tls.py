import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from distributed import Security

from tests.processes import Cluster


def certificate(path):
    """A key and its self-signed certificate, in one file."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=l1dist"), datetime.timedelta(days=1)
    signed = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(private + signed.sign(key, hashes.SHA256()).public_bytes(pem))
    return str(path)


def test_a_job_and_its_solver_traffic_run_over_tls(job, tmp_path):
    pem, output = certificate(tmp_path / "cluster.pem"), tmp_path / "out.zarr"
    names = ["CA_FILE", "SCHEDULER__CERT", "WORKER__CERT", "CLIENT__CERT"]
    env = {f"DASK_DISTRIBUTED__COMM__TLS__{name}": pem for name in names}
    env["DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION"] = "True"
    security = Security(require_encryption=True, tls_ca_file=pem, tls_client_cert=pem)

    def streams(dask_worker):
        return [type(c).__name__ for c, op in dask_worker._comms.items() if op == "l1dist_stream"]

    with Cluster(tmp_path, protocol="tls", env=env, security=security) as cluster:
        cluster.gates.hold("solve", output)
        with job.start(output, scheduler=cluster.address, env=env) as run:
            cluster.gates.reached(run)
            assert list(cluster.client.run(streams).values()) == [["TLS"], ["TLS"]]
            cluster.gates.release()
            assert run.summary()["status"] == "done"
    job.check(output)
