# Two targets: `moorage`, the default, and `lab`, which adds etcd, Kubernetes and nats-server. See docs/compose.md.
# The base needs Python 3.11 or newer with venv, and glibc.
ARG BASE=docker.io/library/python:3.13-slim

# Empty, unless --build-context gives them: folders that spare the build the network.
FROM scratch AS wheels
FROM scratch AS programs


FROM ${BASE} AS build
ARG PIP_NO_INDEX
ENV PIP_FIND_LINKS=/wheels PIP_CONSTRAINT=/source/constraints.txt PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /source
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/moorage
COPY pyproject.toml constraints.txt ./
RUN --mount=from=wheels,target=/wheels \
    python3 -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' \
        <pyproject.toml >requirements.txt \
    && /opt/tools/bin/pip --python /opt/moorage/bin/python install --requirement requirements.txt
COPY . .
RUN --mount=from=wheels,target=/wheels /opt/tools/bin/pip --python /opt/moorage/bin/python install --no-deps .


FROM build AS fetch
RUN --mount=from=wheels,target=/wheels /opt/tools/bin/pip install --target /opt/rattler py-rattler
COPY --from=programs / /opt/lab/
RUN PYTHONPATH=/opt/rattler /opt/moorage/bin/python -m moorage.lab.programs /opt/lab


FROM ${BASE} AS common
COPY --from=build /opt/moorage /opt/moorage
RUN install -d -o 65532 -g 65532 /var/lib/moorage
ENV HOME=/var/lib/moorage PATH=/opt/moorage/bin:/usr/local/bin:/usr/bin:/bin
USER 65532:65532
ENTRYPOINT ["moorage"]
CMD ["--help"]


FROM common AS lab
COPY --from=fetch /opt/lab/ /usr/local/bin/
USER 0:0
RUN install -d -o 65532 -g 65532 /credentials /log
USER 65532:65532
ENV MOORAGE_PROGRAMS=/usr/local/bin MOORAGE_DATA_DIR=/var/lib/moorage KUBECONFIG=/var/lib/moorage/kubeconfig
CMD ["lab"]


FROM common AS moorage
