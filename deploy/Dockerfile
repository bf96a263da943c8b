# From the repository's root: docker build -f deploy/Dockerfile -t fairmon:0.3.0 .
FROM python:3.11-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libkrb5-dev
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY docs/runbook.md docs/
COPY monitor monitor
RUN python -m venv /opt/fairmon \
 && /opt/fairmon/bin/pip install --no-cache-dir -c constraints.txt ".[explain,logins,registry]"

FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgssapi-krb5-2 \
 && rm -r /var/lib/apt/lists/* \
 && useradd --uid 10001 --no-create-home --home-dir /var/lib/fairmon fairmon \
 && install -d -o 10001 -g 10001 -m 0700 /var/lib/fairmon
COPY --from=build /opt/fairmon /opt/fairmon
ENV PATH=/opt/fairmon/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
# The default `state_dir` lies here. Nothing else but /tmp is written, so the root can be read-only.
WORKDIR /var/lib/fairmon
VOLUME /var/lib/fairmon
EXPOSE 9788
ENTRYPOINT ["fairmon"]
CMD ["run", "-c", "/etc/fairmon/fairmon.yaml"]
