//! The same URL, variables and files, given to the store and to the real `psql`.

use std::fs;
use std::process::Command;

use crate::server::program;
use crate::{Server, connect};

/// Set in a child process of the test, which then only connects to this URL.
const CHILD: &str = "REDRIVE_TEST_CONNECT";
const TEST: &str = "like_psql::the_store_connects_as_psql_does_or_says_why_not";

const RULES: &str = "hostssl postgres all 127.0.0.1/32 scram-sha-256\n\
    hostnossl postgres all 127.0.0.1/32 scram-sha-256\n\
    hostnossl plain all 127.0.0.1/32 scram-sha-256\n\
    hostssl template1 all 127.0.0.1/32 cert\n\
    local all all scram-sha-256";

/// A URL's options, and variables as `NAME=value`. `./` is the server's folder.
#[derive(Clone, Copy, Debug)]
struct Given(&'static str, &'static [&'static str]);

struct Site(Server);

impl Site {
    fn new() -> Self {
        let site = Self(Server::start());
        let signed = "-CA ours.crt -CAkey ours.key";
        let leaf = format!("-x509 {signed} -addext basicConstraints=CA:FALSE");
        for (name, subject, more) in [
            ("ours", "ours", "-x509".to_owned()),
            ("theirs", "theirs", "-x509".to_owned()),
            ("v3", "server", format!("{leaf} -addext subjectAltName=IP:127.0.0.1")),
            ("ada", "ada", leaf),
            ("v1", "server", "-new".to_owned()),
        ] {
            let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
            site.0.run("openssl", &format!("req {key} -subj /CN={subject} -out {name}.crt {more}"));
        }
        site.0.run("openssl", &format!("x509 -req -in v1.crt {signed} -out v1.crt"));
        for (home, file, name) in [
            ("trusting", "ours.crt", "root.crt"),
            ("misled", "theirs.crt", "root.crt"),
            ("known", "ada.crt", "postgresql.crt"),
            ("known", "ada.key", "postgresql.key"),
            ("revoking", "ours.crt", "root.crt"),
            ("revoking", "ours.crt", "root.crl"),
        ] {
            let folder = site.0.folder().join(home).join(".postgresql");
            fs::create_dir_all(&folder).unwrap();
            fs::copy(site.0.folder().join(file), folder.join(name)).unwrap();
        }
        assert!(
            site.run(Command::new(program("psql")).args([&site.0.url(), "-c", "CREATE DATABASE plain"]), &[])
                .is_ok()
        );
        fs::write(site.0.folder().join("data/pg_hba.conf"), RULES).unwrap();
        site
    }

    fn serve_with(&self, name: &str) {
        self.0.restart_with(&format!(
            "log_connections = on\nssl = on\nssl_ca_file = '../ours.crt'\n\
             ssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'"
        ));
    }

    fn expand(&self, text: &str) -> String {
        text.replace("./", &format!("{}/", self.0.folder().display()))
    }

    /// How the server's log says that `command` connected, or else what that printed.
    fn run(&self, command: &mut Command, variables: &[&str]) -> Result<&'static str, String> {
        command.env("HOME", self.0.folder());
        for (name, value) in variables.iter().filter_map(|pair| pair.split_once('=')) {
            command.env(name, self.expand(value));
        }
        let output = command.output().unwrap();
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        let log = fs::read_to_string(self.0.folder().join("log")).unwrap();
        let login = log.lines().rfind(|line| line.contains("connection authorized")).unwrap_or_default();
        Ok(["TLSv1.2", "TLSv1.3"].into_iter().find(|version| login.contains(version)).unwrap_or("plain"))
    }

    fn url(&self, options: &str) -> String {
        format!("{}?{}", self.0.url(), self.expand(options))
    }

    fn psql(&self, Given(options, variables): Given) -> Result<&'static str, String> {
        self.run(Command::new(program("psql")).args([&self.url(options), "-wc", ""]), variables)
    }

    fn store(&self, Given(options, variables): Given) -> Result<&'static str, String> {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args([TEST, "--exact", "--ignored", "--nocapture"]).env(CHILD, self.url(options));
        self.run(&mut child, variables)
    }

    fn both_connect(&self, given: Given, how: &str) {
        assert_eq!((self.psql(given), self.store(given)), (Ok(how), Ok(how)), "{given:?}");
    }

    fn both_refuse(&self, given: Given, why: &str) {
        assert!(self.psql(given).is_err(), "{given:?}");
        self.store_refuses(given, why);
    }

    fn store_refuses(&self, given: Given, why: &str) {
        let answer = self.store(given);
        assert!(answer.as_ref().is_err_and(|told| told.contains(why)), "{given:?}: {answer:?}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_store_connects_as_psql_does_or_says_why_not() {
    if let Ok(url) = std::env::var(CHILD) {
        return drop(connect(&url).await.unwrap_or_else(|error| panic!("{error}")));
    }
    let site = Site::new();
    site.serve_with("v3");
    for (given, how) in [
        (Given("", &[]), "TLSv1.3"),
        (Given("dbname=plain", &[]), "plain"),
        (Given("dbname=plain&sslmode=allow", &[]), "plain"),
        (Given("host=./&hostaddr=127.0.0.1&sslmode=require", &[]), "TLSv1.3"),
        (Given("host=./,127.0.0.1&sslmode=require", &[]), "plain"),
        (Given("dbname=plain&sslmode=disable", &["PGREQUIRESSL=1"]), "plain"),
        (Given("", &["PGSSLMAXPROTOCOLVERSION=TLSv1.2"]), "TLSv1.2"),
        (Given("sslmode=verify-full", &["HOME=./trusting"]), "TLSv1.3"),
        (Given("", &["HOME=./misled"]), "plain"),
        (Given("dbname=template1", &["HOME=./known"]), "TLSv1.3"),
    ] {
        site.both_connect(given, how);
    }
    for (given, why) in [
        (Given("dbname=plain", &["PGREQUIRESSL=1"]), "pg_hba.conf"),
        (Given("dbname=plain&password=wrong", &[]), "password authentication failed"),
        (Given("password=", &[]), "~/.pgpass"),
        (Given("sslmode=require", &["HOME=./misled"]), "root.crt"),
        (Given("", &["PGSERVICE=absent"]), "PGSERVICE"),
        (Given("ssl_min_protocol_version=TLSv1.3", &["PGSSLMAXPROTOCOLVERSION=TLSv1.2"]), "ssl_max"),
        (Given("host=./&hostaddr=127.0.0.1&sslmode=verify-full", &["HOME=./misled"]), "UnknownIssuer"),
    ] {
        site.both_refuse(given, why);
    }
    // `psql` looks for the folder's name in the certificate, and the store for the address.
    let folder_and_address = Given("host=./&hostaddr=127.0.0.1&sslmode=verify-full", &["HOME=./trusting"]);
    assert_eq!(site.store(folder_and_address), Ok("TLSv1.3"));
    site.store_refuses(Given("", &["HOME=./revoking"]), "root.crl");

    site.serve_with("v1");
    site.both_connect(Given("", &[]), "TLSv1.3");
    site.both_connect(Given("sslmode=require&ssl_max_protocol_version=TLSv1.2", &[]), "TLSv1.2");
    site.store_refuses(Given("", &["HOME=./trusting"]), "X.509 v1");

    site.serve_with("ours");
    site.both_connect(Given("", &[]), "TLSv1.3");
    site.store_refuses(Given("sslmode=verify-ca", &["HOME=./trusting"]), "CA:FALSE");
}
