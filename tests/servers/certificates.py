import subprocess

from servers.process import HOST


def make_certificates(folder):
    """NAME.pem and NAME.key: an `issuer`, its `broker` and its `client`, and a `stranger`."""

    def make(name, *more):
        request = ["openssl", "req", "-x509", "-nodes", "-subj", f"/CN={name}"]
        request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        request += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request, *more], check=True, capture_output=True, cwd=folder)

    issued = ["-CA", "issuer.pem", "-CAkey", "issuer.key", "-addext", "basicConstraints=CA:FALSE"]
    make("issuer", "-addext", "keyUsage=keyCertSign")
    make("broker", *issued, "-addext", f"subjectAltName=IP:{HOST}")
    make("client", *issued)
    make("stranger")
