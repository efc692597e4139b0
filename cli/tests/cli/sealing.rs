//! A sealed store: what is in its file, its export and its database, and what the command makes of it.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use redrive::{Builder, NodeOptions, to};

use crate::console::Console;
use crate::server::{Server, program};
use crate::shop::stop;
use crate::support::{FILE, Site, assert_has, until};
use crate::vault::{Diary, SORTS, Vault, keyring, keys, planted, sorts_in};

fn builder(vault: &Vault, is_sealed: bool) -> Builder {
    if is_sealed { vault.builder().sealer(keyring("a")) } else { vault.builder() }
}

/// An export, with each of its texts that is base64 decoded too.
fn decoded(export: &str) -> Vec<u8> {
    let texts = export.split('"').filter_map(|text| BASE64_STANDARD.decode(text).ok());
    texts.flatten().chain(export.bytes()).collect()
}

fn with_keys(site: &Site, keys: &str, args: &[&str]) -> String {
    let output = site.command(args).env("REDRIVE_KEYS", keys).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_planted_text_is_in_a_sealed_file_its_backup_or_its_export() {
    for (is_sealed, expected) in [(false, &SORTS[..]), (true, &[])] {
        let (site, vault) = (Site::empty(), Vault::default());
        let engine = builder(&vault, is_sealed).open(site.path(FILE)).await.unwrap();
        Vault::fill(&engine).await;
        assert_has(&site.ok(&["show", FILE, "vault", "stuck"]), &planted("error"));
        site.ok(&["backup", FILE, "backup"]);
        site.ok(&["export", FILE, "export"]);
        let read = |name| std::fs::read(site.path(name)).unwrap();
        assert_eq!(sorts_in(&read(FILE)), expected);
        assert_eq!(sorts_in(&read("backup")), expected);
        assert_eq!(sorts_in(&decoded(&String::from_utf8(read("export")).unwrap())), expected);

        site.ok(&["import", "export", "imported"]);
        vault.finish(&builder(&vault, is_sealed).open(site.path("imported")).await.unwrap()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn without_the_key_the_command_lists_and_with_it_shows_and_mends() {
    let (site, vault) = (Site::empty(), Vault::default());
    let engine = builder(&vault, true).open(site.path(FILE)).await.unwrap();
    Vault::fill(&engine).await;
    stop(engine).await;

    assert_eq!(site.runs(FILE, &["--attention"]), ["stuck stuck"]);
    for listing in ["status", "list", "messages", "timers", "projections"] {
        assert_has(&site.ok(&[listing, FILE]), "(sealed)");
    }
    assert_has(&site.ok(&["tail", FILE, "--no-follow", "--back", "99"]), "(sealed)");
    assert_has(&site.run(0, &["verify", FILE]).1, "only their checksums");
    for verb in ["show", "retry"] {
        site.refuses(&[verb, FILE, "vault", "stuck"], "REDRIVE_KEYS");
    }
    let console = Console::start(&site, &[FILE]);
    assert_has(&console.page(""), "(sealed)");
    assert_has(&console.get("show?family=saga&type=vault&id=stuck", &[]).1, "REDRIVE_KEYS");

    assert_has(&with_keys(&site, "key-a=secret", &["list", FILE]), "cannot use REDRIVE_KEYS");
    assert_has(&with_keys(&site, &keys("a"), &["show", FILE, "vault", "stuck"]), &planted("output"));
    assert!(!with_keys(&site, &keys("a"), &["verify", FILE]).contains("sealed"));
    assert_eq!(sorts_in(&decoded(&with_keys(&site, &keys("a"), &["export", FILE]))), [""; 0]);
    let value = format!("{:?}", planted("signal"));
    assert_has(
        &with_keys(&site, &keys("a"), &["signal", FILE, "vault", "stuck", "--name", "go", "--value", &value]),
        "stored",
    );
    assert_eq!(sorts_in(&std::fs::read(site.path(FILE)).unwrap()), [""; 0]);
    vault.finish(&builder(&vault, true).open(site.path(FILE)).await.unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn no_planted_text_is_in_the_dump_of_a_sealed_database() {
    let server = Server::start();
    for (is_sealed, expected) in [(false, &SORTS[..]), (true, &[])] {
        let (vault, schema) = (Vault::default(), format!("sealed_{is_sealed}"));
        let url = format!("{}?schema={schema}", server.url());
        let join = async |is_client| {
            let options = NodeOptions::default().client(is_client).build("one");
            builder(&vault, is_sealed).node_options(options).join_postgres(&url).await.unwrap()
        };
        let (node, client) = (join(false).await, join(true).await);
        Vault::fill(&client).await;
        stop(client).await;
        stop(node).await;

        let message = to::entity::<Diary>("cy").command(planted("event"));
        let bytes = if is_sealed {
            redrive::postgres::encode_sealed(message, &keyring("a"))
        } else {
            redrive::postgres::encode(message)
        };
        let send = format!(
            "SELECT {schema}.redrive_send(decode('{}', 'base64'))",
            BASE64_STANDARD.encode(bytes.unwrap())
        );
        assert!(
            Command::new(program("psql"))
                .args([&server.url(), "-qc", &send])
                .output()
                .unwrap()
                .status
                .success()
        );

        let mut dump = Command::new(program("pg_dump"));
        dump.args([&server.url(), "--schema", &schema]).env("PGOPTIONS", "-c bytea_output=escape");
        assert_eq!(sorts_in(&dump.output().unwrap().stdout), expected);

        let node = join(false).await;
        vault.finish(&node).await;
        until(async || node.entity::<Diary>("cy").inspect(|lines, _| lines.len()).await.unwrap() == 1).await;
    }
}
