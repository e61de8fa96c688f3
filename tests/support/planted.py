"""Made-up credentials in the texts that a coding agent reads and writes. `@@` marks where the secret goes."""

import random
import string

ALPHANUMERIC, HEX = string.ascii_letters + string.digits, "0123456789abcdef"

# These carry a password as a person chooses it.
WITH_PASSWORD = {
    "dotenv": "DEBUG=1\nDB_PASSWORD=@@\nPORT=80\n",
    "dotenv with CRLF and quotes": '\ufeffSMTP_PASS="@@"\r\nPORT=25\r\n',
    "shell export": "export PGPASSWORD='@@'\n",
    "shell prefix": "MYSQL_PWD=@@ mysql shop",
    "fish": "set -gx DB_PASSWORD @@\n",
    "powershell": '$env:DB_PASSWORD = "@@"\n',
    "dockerfile": "ENV ADMIN_PASSWORD @@\n",
    "compose": "    environment:\n      - POSTGRES_PASSWORD=@@\n",
    "yaml": "database:\n  password: @@\n  pool: 5\n",
    "kubernetes variable": "env:\n  - name: DB_PASSWORD\n    value: @@\n",
    "toml": '[db]\npassword = "@@"\n',
    "ini": "[client]\npassword=@@\n",
    "properties": "spring.datasource.password=@@\n",
    "json": '{"db": {"password": "@@"}}',
    "python": 'connect(user="ann", password="@@")',
    "php": "define('DB_PASSWORD', '@@');",
    "ruby": ":password => '@@',",
    "go": 'dbPassword := "@@"',
    "terraform": 'master_password = "@@"\n',
    "xml element": "<server><id>x</id><password>@@</password></server>",
    "xml attribute": '<user name="ann" password="@@"/>',
    "xml setting": '<add key="SmtpPassword" value="@@" />',
    "soap": '<wsse:Password Type="text">@@</wsse:Password>',
    "plist": "<key>Password</key>\n\t<string>@@</string>",
    "netrc": "machine example.com login ann password @@\n",
    "pgpass": "db.example.com:5432:shop:ann:@@\n",
    "redis.conf": "requirepass @@\n",
    "url": "mongodb+srv://ann:@@@cluster.example.com/shop",
    "libpq": "host=db user=ann password=@@ sslmode=require",
    "odbc": "Server=db;Uid=ann;Pwd=@@;Database=shop",
    "jdbc": "jdbc:sqlserver://db;user=ann;password=@@;encrypt=true",
    "go dsn": "ann:@@@tcp(db:3306)/shop",
    "oracle": "jdbc:oracle:thin:ann/@@@db:1521/shop",
    "form": "user%5Bname%5D=ann&user%5Bpassword%5D=@@&go=1",
    "multipart": 'Content-Disposition: form-data; name="password"\r\n\r\n@@\r\n--x',
    "curl user": "curl -s -u ann:@@ https://example.com",
    "mysql flag": "mysql -u root -p@@ shop",
    "redis flag": "redis-cli -h db -a @@ ping",
    "long flag": "deploy --password @@ --force",
    "sql role": "CREATE ROLE ann WITH LOGIN PASSWORD '@@';",
    "sql user": "CREATE USER ann IDENTIFIED BY '@@';",
    "numbered lines": "    12\u2192  password: @@\n",
    "diff": "-DB_PASSWORD=@@\n",
    "grep": "config/.env:3:DB_PASSWORD=@@\n",
    "coloured grep": "\x1b[01;31m\x1b[KDB_PASS\x1b[m\x1b[K=@@\n",
    "coloured json": '\x1b[34;1m"password"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m"@@"\x1b[0m',
    "markdown": "- **Password:** @@\n",
    "terraform variable": 'variable "db_password" {\n  type    = string\n  default = "@@"\n}',
    "wpa_supplicant": 'network={\n  psk="@@"\n}',
    "prose": "The password is @@ for now.",
    "csv column": "user,password\nann,@@\n",
    "basic auth tuple": 'requests.get(url, auth=("ann", "@@"))',
}
# These carry a random key that has no telling prefix.
WITH_KEY = {
    "aws credentials": "[default]\naws_secret_access_key = @@\n",
    "aws configure": "aws configure set aws_secret_access_key @@",
    "sts": "<Credentials><SessionToken>@@</SessionToken></Credentials>",
    "secrets manager": '{"Name": "db", "SecretString": "@@"}',
    "parameter store": '{"Parameter": {"Type": "SecureString", "Value": "@@"}}',
    "vault": '{"lease_duration": 0, "data": {"data": {"anything": "@@"}}}',
    "key vault": '{"value": "@@", "id": "https://x.example.com/secrets/db/1"}',
    "oauth": '{"access_token": "@@", "expires_in": 60}',
    "azure storage": "AccountName=a;AccountKey=@@;EndpointSuffix=x",
    "service bus": "Endpoint=sb://x/;SharedAccessKeyName=r;SharedAccessKey=@@",
    "signed url": "https://x.example.com/a?sv=2030&sig=@@&sp=r",
    "npmrc": "//registry.example.com/:_authToken=@@\n",
    "docker config": '{"auths": {"example.com": {"auth": "@@"}}}',
    "kubeconfig token": "  user:\n    token: @@\n",
    "kubeconfig key": "    client-key-data: @@\n",
    "kubernetes secret": "kind: Secret\ndata:\n  anything: @@\n",
    "gh hosts": "example.com:\n    oauth_token: @@\n",
    "git remote": "origin https://oauth2:@@@example.com/a.git (fetch)",
    "git header": "extraheader = AUTHORIZATION: basic @@\n",
    "curl header": "curl -H 'X-Api-Key: @@' https://example.com",
    "curl trace": "> Authorization: Bearer @@\r\n",
    "cookie line": "Cookie: theme=dark; sessionid=@@\n",
    "set-cookie line": "< Set-Cookie: sid=@@; Path=/\n",
    "header pairs": "[(b'x-api-key', b'@@')]",
    "har": '{"name": "Authorization", "value": "Bearer @@"}',
    "environ": "environ({'MISTRAL_API_KEY': '@@'})",
    "assignment": 'os.environ["COHERE_KEY"] = "@@"',
    "typescript": "const apiKey: string = '@@';",
    "template string": "const apiKey = `@@`;",
    "django": "SECRET_KEY = '@@'\n",
    "rails": "secret_key_base: @@\n",
    "fallback": 'os.getenv("API_KEY", "@@")',
    "shell fallback": "${API_KEY:-@@}",
    "wireguard": "[Interface]\nPrivateKey = @@\n",
    "sentry": "https://@@@o1.ingest.example.com/1",
    "yaml block": "api_key: >-\n  @@\n",
    "toml section": '[auth]\nkey = "@@"\n',
    "yaml section": "debug: true\nopenai:\n  key: @@\n",
    "json section": '{"api": {"key": "@@"}}',
    "no name": "use @@ to log in",
}


def planted(seed=0):
    """Each carrier's name, its text with a new secret in it, and that secret."""
    draw = random.Random(seed)
    for name, text in (WITH_PASSWORD | WITH_KEY).items():
        if name in WITH_PASSWORD:
            secret = f"{draw.choice(['tiger', 'Winter', 'hunter'])}{draw.randrange(10, 9999)}{draw.choice('xZ!')}"
        else:
            secret = "".join(draw.choices(draw.choice([ALPHANUMERIC, HEX]), k=draw.choice([32, 40, 64])))
        yield name, text.replace("@@", secret, 1), secret
