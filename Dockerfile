FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY deploy/requirements.txt .
RUN python -m venv /opt/shardwatch
RUN /opt/shardwatch/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY hashring hashring
COPY proxy proxy
RUN /opt/shardwatch/bin/pip install --no-cache-dir --no-deps . && /opt/shardwatch/bin/pip check

FROM python:3.11-slim-bookworm
COPY --from=build /opt/shardwatch /opt/shardwatch
ENV PATH=/opt/shardwatch/bin:$PATH
USER 65532:65532
EXPOSE 8443 8081
ENTRYPOINT ["shardwatch"]
CMD ["serve", "--listen=:8443", "--metrics-listen=:8081", "--state-dir=/tmp/shardwatch"]
