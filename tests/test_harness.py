"""`mdm.harness`, under the real lm-evaluation-harness, on task files that are made here."""

import json
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from texts import QUICK, pairs
from tiny import json_lines

import mdm
from mdm.config import registry


def local_task(rows, **keys):
    Path("rows.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    files = {
        "dataset_path": "json",
        "dataset_name": None,
        "dataset_kwargs": {"data_files": {"test": str(Path("rows.jsonl").absolute())}},
    }
    return (
        keys
        | files
        | {"task": "local", "test_split": "test", "training_split": None, "fewshot_split": None, "num_fewshot": 0}
    )


def evaluated(model, task):
    import lm_eval
    from lm_eval.tasks import TaskManager

    return lm_eval.simple_evaluate(
        model=model, tasks=[task], task_manager=TaskManager(include_defaults=False), bootstrap_iters=0
    )


def test_a_run_generates_with_the_decoder_that_is_named():
    run = mdm.train("text", rows=pairs(), overrides=QUICK | {"trainer.max_steps": 20}, skip_evaluation=True)
    rows = [{"question": word, "answer": answer} for word, answer in pairs(5)]
    keys = {
        "output_type": "generate_until",
        "doc_to_text": "question",
        "doc_to_target": "answer",
        "generation_kwargs": {"until": ["d"]},
    }
    found = evaluated(mdm.harness(run.path, decoder="random"), local_task(rows, **keys))
    replies = run.solve([row["question"] for row in rows], decoder="random")
    assert [sample["resps"][0][0] for sample in found["samples"]["local"]] == [
        reply.partition("d")[0] for reply in replies
    ]


def test_a_real_model_answers_multiple_choice_by_likelihood(distilbert):
    rows = [
        {"text": "the capital of france is", "options": ["berlin", "paris"], "right": 1},
        {"text": "cats like to drink", "options": ["milk.", "opera house"], "right": 0},
    ]
    keys = {
        "output_type": "multiple_choice",
        "doc_to_text": "text",
        "doc_to_choice": "options",
        "doc_to_target": "right",
    }
    assert evaluated(mdm.harness(distilbert, draws=4), local_task(rows, **keys))["results"]["local"]["acc,none"] == 1


def test_the_likelihood_is_the_bound_that_lladas_estimator_has_as_its_mean(distilbert):
    """That is the mean over k of L / k times the log-probability of k masked tokens, here over every such mask."""
    import transformers

    model = transformers.AutoModelForMaskedLM.from_pretrained(distilbert).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(distilbert)
    ids, exact = torch.tensor(tokenizer("she plays the violin very well")["input_ids"]), 0
    for count in (1, 2, 3):
        masks = list(map(list, combinations(range(4, 7), count)))
        for masked in masks:
            with torch.no_grad():
                log_probs = (
                    model(ids.index_fill(0, torch.tensor(masked), tokenizer.mask_token_id)[None])
                    .logits[0]
                    .log_softmax(-1)
                )
            exact += log_probs[masked, ids[masked]].sum().item() / count / len(masks)
    ((found, _),) = mdm.harness(distilbert, draws=192).loglikelihood(
        [SimpleNamespace(args=("she plays the", " violin very well"))]
    )
    assert found == pytest.approx(exact, rel=0.05)


def test_the_same_replies_to_gsm8k_score_alike_by_the_harnesss_own_task_and_by_our_scorer(public):
    import lm_eval
    import yaml

    rows = json_lines((public / "gsm8k/test.jsonl").read_text())[:150]
    forms = [
        "{work}#### {n}",
        "#### {n}.",
        "#### {n}0",
        "It is {n}",
        "#### {n}\n\nQuestion: more?\nAnswer: #### 0",
        "#### 0\n\nQuestion: x\n#### {n}",
    ]
    replies = {}
    for index, row in enumerate(rows):
        work, _, number = row["answer"].partition("#### ")
        replies[f"Question: {row['question']}\nAnswer:"] = forms[index % 6].format(work=work, n=number)
    model = mdm.harness(mdm.build("text", rows=pairs())[0])
    model.run = SimpleNamespace(solve=lambda prompts, decoder: [replies[prompt] for prompt in prompts])
    theirs = yaml.safe_load((Path(lm_eval.__file__).parent / "tasks/gsm8k/gsm8k.yaml").read_text())
    samples = [
        each
        for each in evaluated(model, local_task(rows, **theirs))["samples"]["local"]
        if each["filter"] == "strict-match"
    ]
    ours = registry.build("task", "text", {"answer_pattern": "#### (-?[0-9.,]+)", "stop": ["Question:"]})
    verdicts = [
        ours.verify(mdm.Problem("", row["answer"], 0), reply) for row, reply in zip(rows, replies.values(), strict=True)
    ]
    assert [bool(each["exact_match"]) for each in samples] == verdicts
    assert sum(verdicts) == 75
