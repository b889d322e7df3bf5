# From the repository's root: docker build -f deploy/Dockerfile -t trackerd .
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
# Dependencies first, so that a change of code reuses their layer.
COPY requirements/base.txt .
RUN python -m venv /opt/trackerd && /opt/trackerd/bin/pip install -r base.txt
COPY pyproject.toml README.md ./
COPY engine engine
COPY examples examples
COPY tracker tracker
# A dependency that has no pin fails the build.
RUN /opt/trackerd/bin/pip install --no-deps . && /opt/trackerd/bin/pip check

FROM python:3.11-slim-bookworm
# A new volume takes its owner from the directory that it covers.
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin trackerd \
    && install -d -o trackerd -g trackerd -m 700 /var/lib/trackerd /var/cache/trackerd
COPY --from=build /opt/trackerd /opt/trackerd
ENV PATH=/opt/trackerd/bin:$PATH XDG_CACHE_HOME=/var/cache
USER 10001:10001
# Without the second, each new container compiles again.
VOLUME ["/var/lib/trackerd", "/var/cache/trackerd"]
# Without TRACKERD_TOKEN or TRACKERD_TOKEN_FILE it serves only /healthz and /metrics.
EXPOSE 9464
# A first start compiles for minutes. Unlike urllib, http.client ignores any proxy in the environment.
HEALTHCHECK --interval=15s --timeout=10s --start-period=5m --retries=4 CMD ["python", "-c", \
    "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["trackerd"]
CMD ["run", "/etc/trackerd/tracker.toml", "--state-dir", "/var/lib/trackerd", "--http", "0.0.0.0:9464", "--log-format", "json"]
